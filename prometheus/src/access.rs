//! What a server asks of those who read it.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use reqwest::Certificate;
use reqwest::header::{HeaderName, HeaderValue};

use crate::Error;

const TENANT_HEADER: HeaderName = HeaderName::from_static("x-scope-orgid");
const MAX_FILE_BYTES: u64 = 1 << 20;

/// The tenant, the token and the authority to trust, as flags that any command can take.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Access {
    /// The tenant to read, in Mimir, Cortex or Thanos
    #[arg(long = "prometheus-tenant", id = "prometheus_tenant", value_name = "ID")]
    pub tenant: Option<String>,
    /// The header that names the tenant. Thanos wants THANOS-TENANT [default: X-Scope-OrgID]
    #[arg(long = "prometheus-tenant-header", id = "prometheus_tenant_header", value_name = "NAME")]
    pub tenant_header: Option<String>,
    /// A file with a bearer token for Prometheus, read again for each query
    #[arg(long = "prometheus-token-file", id = "prometheus_token_file", value_name = "FILE")]
    pub token_file: Option<PathBuf>,
    /// A PEM file with the authorities to trust for Prometheus [default: the system's]
    #[arg(long = "prometheus-ca-file", id = "prometheus_ca_file", value_name = "FILE")]
    pub ca_file: Option<PathBuf>,
}

impl Access {
    pub(crate) fn tenant(&self) -> Result<Option<(HeaderName, HeaderValue)>, Error> {
        let Some(tenant) = &self.tenant else { return Ok(None) };
        let name = self.tenant_header.as_ref().map_or(Ok(TENANT_HEADER), |name| {
            name.trim().parse().map_err(|_| Error::Setting(format!("{name:?} is not the name of a header")))
        })?;
        let value = (tenant.trim().parse())
            .map_err(|_| Error::Setting(format!("the tenant {tenant:?} cannot be sent in a header")))?;
        Ok(Some((name, value)))
    }

    pub(crate) fn authorization(&self) -> Result<Option<HeaderValue>, Error> {
        let Some(path) = &self.token_file else { return Ok(None) };
        let text = read_ascii(path)?;
        let (["Bearer", token] | [token]) = text.split_whitespace().collect::<Vec<_>>()[..] else {
            return Err(Error::Setting(format!("{} must hold one token and nothing else", path.display())));
        };
        let mut value = HeaderValue::try_from(format!("Bearer {token}"))
            .map_err(|_| Error::Setting(format!("{} holds what is no token", path.display())))?;
        value.set_sensitive(true);
        Ok(Some(value))
    }

    pub(crate) fn authorities(&self) -> Result<Option<Vec<Certificate>>, Error> {
        let Some(path) = &self.ca_file else { return Ok(None) };
        match Certificate::from_pem_bundle(read_ascii(path)?.as_bytes()) {
            Ok(certificates) if !certificates.is_empty() => Ok(Some(certificates)),
            _ => Err(Error::Setting(format!("{} holds no certificate in PEM form", path.display()))),
        }
    }
}

/// Tokens and PEM are ASCII, so whatever else is in the file is its encoding's: a BOM, or UTF-16's zeros.
fn read_ascii(path: &Path) -> Result<String, Error> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| Error::Setting(format!("cannot read {}: {error}", path.display())))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        let problem = format!("{} is longer than 1 MiB: is it the right file?", path.display());
        return Err(Error::Setting(problem));
    }
    Ok(bytes.into_iter().filter(|byte| (1..128).contains(byte)).map(char::from).collect())
}
