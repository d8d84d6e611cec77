//! From a file, and the files that it names, to valid sites; and from those to what may be shown.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use tenbin_slice::{Syntax, read_text};

use crate::{
    Backend, Certificate, Filter, Identity, Invalid, Key, ReadError, Site, Sites, limits, pem,
};

const PEM_BYTES: u64 = 1 << 20;

impl Sites {
    /// Reads and validates a YAML or JSON file. The files that it names are relative to it, and
    /// their contents take their place.
    pub fn read(path: &Path) -> Result<Self, ReadError> {
        Self::from_text(path, &read_text(path, limits::DOCUMENT_BYTES)?)
    }

    /// The same for a file that has been read already.
    pub fn from_text(path: &Path, text: &str) -> Result<Self, ReadError> {
        let is_json = path.extension().is_some_and(|extension| extension == "json");
        let syntax = if is_json { Syntax::Json } else { Syntax::Yaml };
        let read = || {
            let mut document: Self = syntax.parse(text)?;
            for (index, site) in document.sites.iter_mut().enumerate() {
                let loaded = Arc::make_mut(site).load_files(path.parent().unwrap_or(path));
                loaded.map_err(|error| error.within("sites", index))?;
            }
            document.validate().map(|()| document)
        };
        read().map_err(|error| ReadError::Invalid { path: path.into(), error })
    }

    /// Parses and validates YAML, of which JSON is a subset. It may name no file.
    pub fn parse(text: &str) -> Result<Self, Invalid> {
        let document: Self = Syntax::Yaml.parse(text)?;
        document.validate().map(|()| document)
    }
}

impl Site {
    /// With no private key or secret.
    pub fn redacted(&self) -> Self {
        let mut site = self.clone();
        for listener in &mut site.listeners {
            listener.certificates.iter_mut().flatten().for_each(Certificate::redact);
            listener.client_certificates.iter_mut().for_each(|clients| redact(&mut clients.ca));
        }
        for rule in site.routes.iter_mut().flat_map(|route| &mut route.rules) {
            each_backend(&mut rule.filters, &mut rule.backends, &mut |backend| {
                if let Some(tls) = &mut backend.tls {
                    tls.client_certificate.iter_mut().for_each(Certificate::redact);
                    redact(&mut tls.ca);
                }
            });
        }
        let listeners = site.listeners.iter_mut().map(|listener| &mut listener.identity);
        let routes = site.routes.iter_mut().map(|route| &mut route.identity);
        for identity in listeners.chain(routes).chain([&mut site.identity]).flatten() {
            identity.client_secret = None;
            redact(&mut identity.ca);
        }
        site.session_keys.iter_mut().for_each(|key| key.secret = None);
        site
    }

    fn load_files(&mut self, folder: &Path) -> Result<(), Invalid> {
        load_identity(folder, &mut self.identity)?;
        for (index, key) in self.session_keys.iter_mut().enumerate() {
            load(folder, "secret", &mut key.secret_file, &mut key.secret, one_line)
                .map_err(|error| error.within("sessionKeys", index))?;
        }
        for (index, listener) in self.listeners.iter_mut().enumerate() {
            let within = |error: Invalid| error.within("listeners", index);
            load_identity(folder, &mut listener.identity).map_err(within)?;
            for (index, pair) in listener.certificates.iter_mut().flatten().enumerate() {
                pair.load_files(folder).map_err(|e| within(e.within("certificates", index)))?;
            }
            if let Some(clients) = &mut listener.client_certificates {
                let field = "clientCertificates.ca";
                load(folder, field, &mut clients.ca_file, &mut clients.ca, String::from)
                    .map_err(within)?;
            }
        }
        for (route_index, route) in self.routes.iter_mut().enumerate() {
            load_identity(folder, &mut route.identity)
                .map_err(|e| e.within("routes", route_index))?;
            for (index, rule) in route.rules.iter_mut().enumerate() {
                let mut result = Ok(());
                each_backend(&mut rule.filters, &mut rule.backends, &mut |backend| {
                    if result.is_ok() {
                        result = backend.load_files(folder);
                    }
                });
                result.map_err(|e| e.within("rules", index).within("routes", route_index))?;
            }
        }
        Ok(())
    }
}

fn one_line(text: String) -> Key {
    Key(text.trim().into())
}

fn load_identity(folder: &Path, identity: &mut Option<Box<Identity>>) -> Result<(), Invalid> {
    let Some(own) = identity else { return Ok(()) };
    load(
        folder,
        "identity.clientSecret",
        &mut own.client_secret_file,
        &mut own.client_secret,
        one_line,
    )?;
    load(folder, "identity.ca", &mut own.ca_file, &mut own.ca, String::from)
}

/// Mirrors' too.
fn each_backend(
    filters: &mut [Filter],
    backends: &mut [Backend],
    visit: &mut impl FnMut(&mut Backend),
) {
    let mirrors = filters.iter_mut().filter_map(|filter| filter.request_mirror.as_mut());
    for backend in mirrors.map(|mirror| &mut mirror.backend).chain(backends) {
        visit(backend);
        each_backend(&mut backend.filters, &mut [], visit);
    }
}

impl Backend {
    fn load_files(&mut self, folder: &Path) -> Result<(), Invalid> {
        let Some(tls) = &mut self.tls else { return Ok(()) };
        load(folder, "tls.ca", &mut tls.ca_file, &mut tls.ca, String::from)?;
        let own = tls.client_certificate.iter_mut().try_for_each(|own| own.load_files(folder));
        own.map_err(|error| error.under("tls.clientCertificate"))
    }
}

fn redact(certificates: &mut Option<String>) {
    *certificates = certificates.as_deref().map(pem::certificates);
}

impl Certificate {
    fn redact(&mut self) {
        self.key = None;
        redact(&mut self.certificate);
    }

    fn load_files(&mut self, folder: &Path) -> Result<(), Invalid> {
        let chain = &mut self.certificate;
        load(folder, "certificate", &mut self.certificate_file, chain, String::from)?;
        load(folder, "key", &mut self.key_file, &mut self.key, Key)
    }
}

fn load<T>(
    folder: &Path,
    field: &str,
    file: &mut Option<PathBuf>,
    content: &mut Option<T>,
    wrap: fn(String) -> T,
) -> Result<(), Invalid> {
    let Some(path) = file.take() else { return Ok(()) };
    let invalid = |reason: String| Invalid::new(format_args!("{field}File"), reason);
    let text = read_text(&folder.join(path), PEM_BYTES).map_err(|e| invalid(e.to_string()))?;
    match content.replace(wrap(text)) {
        Some(_) => Err(invalid(format!("takes the place of `{field}`; give only one"))),
        None => Ok(()),
    }
}
