//! The kinds that the controller watches.

use std::{any::Any, borrow::Cow, fmt};

use k8s_openapi::api::{
    core::v1::{ConfigMap, Namespace, Node, Secret},
    discovery::v1::EndpointSlice,
};
use kube::{Resource, api::ApiResource};
use serde_json::Value;

use crate::kinds::{gateway_api::*, *};

pub(super) type AnyObject = Box<dyn Any + Send + Sync>;

/// The type of one kind's objects.
pub(crate) trait Object: Resource<DynamicType = ()> + 'static {
    const KIND: Kind;
}

macro_rules! kinds {
    ($($kind:ident),*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub(crate) enum Kind {
            $($kind),*
        }

        $(impl Object for $kind {
            const KIND: Kind = Kind::$kind;
        })*

        impl Kind {
            /// In the order of `kind as usize`.
            pub(crate) const ALL: &[Self] = &[$(Self::$kind),*];

            pub(crate) fn resource(self) -> ApiResource {
                match self {
                    $(Self::$kind => ApiResource::erase::<$kind>(&())),*
                }
            }

            pub(crate) fn name(self) -> Cow<'static, str> {
                match self {
                    $(Self::$kind => $kind::kind(&())),*
                }
            }

            pub(super) fn parse(self, object: &Value) -> Result<AnyObject, String> {
                let parsed = match self {
                    $(Self::$kind => serde_path_to_error::deserialize::<_, $kind>(object)
                        .map(|object| Box::new(object) as AnyObject)),*
                };
                parsed.map_err(|error| error.to_string())
            }
        }
    };
}

kinds! {
    GatewayClass, Gateway, TCPRoute, UDPRoute, ReferenceGrant,
    HTTPRoute, GRPCRoute, TLSRoute, ListenerSet, BackendTLSPolicy, ProxyPool, IdentityPolicy,
    Namespace, Node, Service, EndpointSlice, Secret, ConfigMap,
    Dataplane, Target, TrafficPolicy, GatewayPolicy, GatewayInstance, AddressClaim
}

impl Kind {
    /// The name of its CRD, unless it is built in.
    pub(crate) fn definition(self) -> Option<String> {
        let ApiResource { plural, group, .. } = self.resource();
        (!["", "discovery.k8s.io"].contains(&group.as_str())).then(|| format!("{plural}.{group}"))
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.name())
    }
}
