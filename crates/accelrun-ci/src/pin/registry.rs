//! Asks a registry for an image's digest, by the OCI distribution API.
//!
//! No message quotes a header or a body: a server may echo the credentials that it was sent.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use accelrun_core::model::env::Env;
use accelrun_core::settings::image::{DOCKER_HUB, Reference, is_digest};
use accelrun_sys::Error;
use serde_json::Value;
use ureq::http::{Method, Request, Response, StatusCode, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use super::challenge::Challenge;
use super::logins::{self, Login};
use super::redact;
use crate::child;
use crate::files::hex;

/// A registry answers "not found" for a manifest of a type that is not listed. With the indexes
/// listed, the digest of a multi-architecture image is that of its index.
const ACCEPT: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.v2+json";
const MAX_BODY_BYTES: u64 = 4 << 20;

pub struct Registries<'a> {
    pub env: &'a Env,
    pub timeout: Duration,
}

impl Registries<'_> {
    /// The image's digest. `None` only if the registry itself says that there is no such image.
    pub fn digest(&self, image: &Reference) -> Result<Option<String>, Error> {
        let host = match image.registry.as_str() {
            DOCKER_HUB => "registry-1.docker.io",
            other => other,
        };
        let location = format!("{host}/v2/{}/manifests/{}", image.repository, image.version);
        let mut url = format!("https://{location}");
        // HEAD does not count against a limit on pulls.
        let mut response = self.manifest(Method::HEAD, &url, None);
        // Like Docker, allow plain HTTP to this host's own registries, and to no other.
        if response
            .as_ref()
            .is_err_and(|e| !matches!(e, ureq::Error::Timeout(_)))
            && is_loopback(&url)
        {
            let plain = format!("http://{location}");
            if let Ok(found) = self.manifest(Method::HEAD, &plain, None)
                && found.status() != StatusCode::BAD_REQUEST
            {
                (url, response) = (plain, Ok(found));
            }
        }
        let mut response = response.map_err(|error| self.unreachable(host, error))?;
        let mut authorization = None;
        let ask = |method, authorization: &Option<String>| {
            let response = self.manifest(method, &url, authorization.as_deref());
            response.map_err(|error| self.unreachable(host, error))
        };
        if response.status() == StatusCode::UNAUTHORIZED {
            authorization = self.authorize(image, &url, &response)?;
            response = ask(Method::HEAD, &authorization)?;
        }
        match (
            response.status().as_u16(),
            header(&response, "docker-content-digest"),
        ) {
            (200, Some(digest)) if is_digest(digest) => checked(image, digest.to_owned()),
            // Only a body tells a registry's "not found" from that of a proxy or a web server.
            (200 | 404 | 405, _) => self.read_manifest(image, ask(Method::GET, &authorization)?),
            _ => Err(refusal(&image.registry, response.status())),
        }
    }

    fn read_manifest(
        &self,
        image: &Reference,
        response: Response<Body>,
    ) -> Result<Option<String>, Error> {
        let (host, status) = (&image.registry, response.status());
        let bytes = self.body(host, response)?;
        let json: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        let code = json["errors"][0]["code"].as_str();
        match status.as_u16() {
            200 if image.has_digest() && !image.version.starts_with("sha256:") => {
                Ok(Some(image.version.clone()))
            }
            200 if json["schemaVersion"] == 2 => {
                let digest = ring::digest::digest(&ring::digest::SHA256, &bytes);
                checked(image, format!("sha256:{}", hex(digest.as_ref())))
            }
            // Registries have codes of their own, such as Quay's TAG_EXPIRED.
            404 if code.is_some() => Ok(None),
            200 | 404 => Err(Error::failure(format!(
                "{host} answered {status}, but not as a registry does"
            ))
            .with_inline_hint("check the host's name and the proxy")),
            _ => Err(refusal(host, status)),
        }
    }

    /// The `Authorization` header that answers a registry's challenge.
    fn authorize(
        &self,
        image: &Reference,
        url: &str,
        response: &Response<Body>,
    ) -> Result<Option<String>, Error> {
        let challenge = Challenge::parse(header(response, "www-authenticate").unwrap_or_default());
        let login = logins::find(self.env, &image.registry, self.timeout)?;
        let (realm, "bearer") = (challenge.parameters.get("realm"), &*challenge.scheme) else {
            return Ok(match login {
                Some(Login::Basic(pair)) => Some(format!("Basic {pair}")),
                _ => None,
            });
        };
        let service = format!("the token service of {}", image.registry);
        let is_safe = |realm: &&String| match is_loopback(realm) {
            true => is_loopback(url),
            false => realm.starts_with("https://"),
        };
        let realm = realm.filter(is_safe).ok_or_else(|| {
            Error::failure(format!(
                "{service} has no public HTTPS address, so no login is sent to it"
            ))
        })?;
        let scope = format!("repository:{}:pull", image.repository);
        let mut fields = vec![("scope", scope.as_str())];
        fields.extend(
            challenge
                .parameters
                .get("service")
                .map(|name| ("service", name.as_str())),
        );
        let agent = self.agent(realm);
        let response = match &login {
            Some(Login::Identity(token)) => {
                fields.extend([
                    ("grant_type", "refresh_token"),
                    ("client_id", "accelrun"),
                    ("refresh_token", token),
                ]);
                agent.post(realm).send_form(fields)
            }
            Some(Login::Basic(pair)) => agent
                .get(realm)
                .query_pairs(fields)
                .header("authorization", format!("Basic {pair}"))
                .call(),
            None => agent.get(realm).query_pairs(fields).call(),
        };
        let response = response.map_err(|error| self.unreachable(&service, error))?;
        if !response.status().is_success() {
            return Err(refusal(&service, response.status()));
        }
        let json: Value =
            serde_json::from_slice(&self.body(&service, response)?).unwrap_or_default();
        let token = json["token"].as_str().or(json["access_token"].as_str());
        let token = token.ok_or_else(|| Error::failure(format!("{service} gave no token")))?;
        Ok(Some(format!("Bearer {token}")))
    }

    fn manifest(
        &self,
        method: Method,
        url: &str,
        authorization: Option<&str>,
    ) -> Result<Response<Body>, ureq::Error> {
        let mut request = Request::builder()
            .method(method)
            .uri(url)
            .header("accept", ACCEPT);
        if let Some(authorization) = authorization {
            request = request.header("authorization", authorization);
        }
        self.agent(url).run(request.body(())?)
    }

    /// An HTTP client for `url`. It takes its proxy from the environment, and drops credentials at
    /// a redirect.
    fn agent(&self, url: &str) -> Agent {
        // rustls deprecates ring for having no post-quantum key exchange. Its other provider would
        // add a large C library, and code that runs at the start of every `accelrun exec`.
        #[allow(deprecated)]
        let ciphers = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(ciphers);
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .http_status_as_error(false)
            .timeout_global(Some(self.timeout))
            .user_agent(concat!("accelrun/", env!("CARGO_PKG_VERSION")));
        let config = match is_loopback(url) {
            true => config.proxy(None),
            false => config.https_only(true),
        };
        config.build().into()
    }

    fn body(&self, host: &str, response: Response<Body>) -> Result<Vec<u8>, Error> {
        let body = response
            .into_body()
            .into_with_config()
            .limit(MAX_BODY_BYTES);
        body.read_to_vec()
            .map_err(|error| self.unreachable(host, error))
    }

    fn unreachable(&self, host: &str, error: ureq::Error) -> Error {
        if let ureq::Error::Timeout(_) = error {
            let limit = humantime::format_duration(self.timeout);
            return Error::failure(format!("{host} did not answer within {limit}"))
                .with_inline_hint("try again, or raise --timeout");
        }
        let cause = child::tail(&redact::message(&error.to_string(), ""));
        Error::failure(format!("cannot ask {host}: {cause}"))
    }
}

fn checked(image: &Reference, digest: String) -> Result<Option<String>, Error> {
    if image.has_digest() && digest != image.version {
        return Err(Error::failure(format!(
            "the registry answered with another digest, {digest}"
        )));
    }
    Ok(Some(digest))
}

fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

fn refusal(host: &str, status: StatusCode) -> Error {
    let hint = match status.as_u16() {
        401 | 403 => {
            "run `docker login`, and check the repository's name: some registries answer so for one that does not exist"
        }
        429 => "this is a rate limit; try again later, or run `docker login` for a higher one",
        _ => "try again later",
    };
    Error::failure(format!("{host} answered {status}")).with_inline_hint(hint)
}

fn is_loopback(url: &str) -> bool {
    let uri = url.parse::<Uri>().ok();
    uri.as_ref().and_then(Uri::host).is_some_and(|host| {
        let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
        host == "localhost" || address.is_ok_and(|address| address.is_loopback())
    })
}
