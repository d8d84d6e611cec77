//! An object as JSON text, so that no object can fail its list or its watch.

use std::borrow::Cow;

use kube::{
    Resource,
    api::{ApiResource, DynamicObject, ObjectMeta},
    core::DynamicResourceScope,
};
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::value::RawValue;

use crate::index::Identity;

#[derive(Clone, Debug)]
pub(super) struct Unparsed {
    pub(super) identity: Identity,
    /// Only the version, which the watcher reads.
    metadata: ObjectMeta,
    pub(super) json: Box<RawValue>,
}

impl<'de> Deserialize<'de> for Unparsed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = Box::<RawValue>::deserialize(deserializer)?;
        let identity = Identity::of(json.get()).map_err(D::Error::custom)?;
        let resource_version = Some(identity.resource_version.clone());
        Ok(Self {
            identity,
            metadata: ObjectMeta { resource_version, ..ObjectMeta::default() },
            json,
        })
    }
}

impl Resource for Unparsed {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::kind(resource)
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::group(resource)
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::version(resource)
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::plural(resource)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
