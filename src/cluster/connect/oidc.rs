//! A kubeconfig's `oidc` auth-provider, as kubectl implements it.
//!
//! kube's own support keeps refreshed tokens in memory. Many issuers accept a refresh token only
//! once, so one of our commands would then sign its user out of kubectl.

use std::{
    collections::HashMap,
    fs,
    io::Write,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use http::{
    HeaderValue, Request, Uri,
    header::{AUTHORIZATION, CONTENT_TYPE},
};
use http_body_util::{BodyExt, Limited};
use kube::{Client, Config, client::Body, config::Kubeconfig};
use serde_json::{Value, json};
use tokio::{sync::Mutex, time::timeout};

use crate::cluster::api::escape;

const ID_TOKEN: &str = "id-token";
const REFRESH_TOKEN: &str = "refresh-token";
/// A token with less time left might expire on its way to the API server.
const MARGIN_SECONDS: f64 = 10.0;
const REFRESH_DEADLINE: Duration = Duration::from_secs(30);
const MAX_ANSWER_BYTES: usize = 1 << 20;

pub struct Oidc {
    /// The auth-provider's `config`.
    pub settings: HashMap<String, String>,
    /// The kubeconfig files, one of which holds the tokens.
    pub files: Vec<PathBuf>,
}

impl Oidc {
    /// Returns a client that sends a current ID token with each request.
    pub fn authorize(self, client: Client) -> Client {
        let (oidc, namespace) = (Arc::new(Mutex::new(self)), client.default_namespace().to_owned());
        let send = move |mut request: Request<Body>| {
            let (oidc, client) = (oidc.clone(), client.clone());
            async move {
                // A refresh runs to its end even if this request is abandoned, or the new tokens would be lost.
                let mut oidc = oidc.lock_owned().await;
                let header = tokio::spawn(async move { oidc.header().await }).await?;
                let header =
                    header.map_err(|error| anyhow!("cannot refresh the kubeconfig's OIDC token: {error:#}"))?;
                request.headers_mut().insert(AUTHORIZATION, header);
                Ok::<_, tower::BoxError>(client.send(request).await?)
            }
        };
        Client::new(tower::service_fn(send), namespace)
    }

    fn setting(&self, key: &str) -> &str {
        self.settings.get(key).map_or("", String::as_str)
    }

    async fn header(&mut self) -> Result<HeaderValue> {
        if needs_refresh(self.setting(ID_TOKEN)) {
            timeout(REFRESH_DEADLINE, self.refresh()).await.context("the issuer does not answer")??;
        }
        let mut header = HeaderValue::try_from(format!("Bearer {}", self.setting(ID_TOKEN)))?;
        header.set_sensitive(true);
        Ok(header)
    }

    async fn refresh(&mut self) -> Result<()> {
        ensure!(!self.setting(REFRESH_TOKEN).is_empty(), "there is no {REFRESH_TOKEN}; sign in again");
        let issuer = self.setting("idp-issuer-url").trim_end_matches('/');
        let discovery = self.request(Request::get(format!("{issuer}/.well-known/openid-configuration")), "").await?;
        let endpoint = discovery["token_endpoint"].as_str().context("the issuer names no token_endpoint")?;

        // Issuers take the client's credentials either in a header or in the form.
        let post = || Request::post(endpoint).header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        let [id, secret, token] = ["client-id", "client-secret", REFRESH_TOKEN].map(|key| escape(self.setting(key)));
        let form = format!("grant_type=refresh_token&refresh_token={token}");
        let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("{id}:{secret}")));
        let secret = if secret.is_empty() { secret } else { format!("&client_secret={secret}") };
        let answer = match self.request(post().header(AUTHORIZATION, basic), &form).await {
            Ok(answer) => answer,
            Err(_) => self.request(post(), &format!("{form}&client_id={id}{secret}")).await?,
        };

        for (key, field) in [(REFRESH_TOKEN, "refresh_token"), (ID_TOKEN, "id_token")] {
            let Some(new) = answer[field].as_str().filter(|new| !new.is_empty()) else { continue };
            let old = self.settings.insert(key.into(), new.into()).unwrap_or_default();
            for file in self.files.iter().filter(|_| !old.is_empty() && old != new) {
                if let Err(error) = save(file, key, &old, new) {
                    writeln!(std::io::stderr(), "warning: cannot save the new {key} in {file:?}: {error:#}").ok();
                }
            }
        }
        ensure!(answer["id_token"].is_string(), "the issuer sent no id_token");
        Ok(())
    }

    async fn request(&self, request: http::request::Builder, body: &str) -> Result<Value> {
        let mut request = request.body(Body::from(body.as_bytes().to_vec())).context("the issuer's URL")?;
        let url = request.uri().clone();
        *request.uri_mut() = url.path_and_query().cloned().map(Uri::from).unwrap_or_default();
        let response = self.client_for(&url).await?.send(request).await.with_context(|| url.to_string())?;
        let status = response.status();
        let body = Limited::new(response.into_body(), MAX_ANSWER_BYTES).collect().await.map_err(|it| anyhow!(it))?;
        let answer: Value = serde_json::from_slice(&body.to_bytes()).unwrap_or_default();
        ensure!(status.is_success(), "{url} answers {status} {}", answer["error"].as_str().unwrap_or_default());
        Ok(answer)
    }

    /// Describing the issuer as a cluster gets kube's handling of certificate authorities and proxies.
    async fn client_for(&self, url: &Uri) -> Result<Client> {
        let origin = url.scheme().zip(url.authority()).map(|(scheme, host)| format!("{scheme}://{host}"));
        let cluster = json!({
            "server": origin.context("idp-issuer-url is missing, or a URL of the issuer is not absolute")?,
            "certificate-authority": self.settings.get("idp-certificate-authority"),
            "certificate-authority-data": self.settings.get("idp-certificate-authority-data"),
        });
        let kubeconfig = serde_json::from_value(json!({
            "current-context": "issuer",
            "contexts": [{"name": "issuer", "context": {"cluster": "issuer"}}],
            "clusters": [{"name": "issuer", "cluster": cluster}],
        }))?;
        let mut config = Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await?;
        config.default_retry = false;
        Ok(config.try_into()?)
    }
}

/// A token whose expiry cannot be read is sent as it is, and the API server decides.
fn needs_refresh(id_token: &str) -> bool {
    let expiry = || {
        let claims = BASE64_URL_SAFE_NO_PAD.decode(id_token.split('.').nth(1)?.trim_end_matches('=')).ok()?;
        serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_f64()
    };
    let now = jiff::Timestamp::now().as_second() as f64;
    id_token.is_empty() || expiry().is_some_and(|expiry| expiry < now + MARGIN_SECONDS)
}

/// Replaces the token's text if this file holds it, so that comments and layout stay.
fn save(file: &Path, key: &str, old: &str, new: &str) -> Result<()> {
    let holders = |kubeconfig: Kubeconfig, token: &str| {
        let providers = kubeconfig.auth_infos.into_iter().filter_map(|user| user.auth_info?.auth_provider);
        providers.filter(|provider| provider.config.get(key).is_some_and(|held| held == token)).count()
    };
    let before = Kubeconfig::read_from(file).map_or(0, |kubeconfig| holders(kubeconfig, old));
    if before == 0 {
        return Ok(());
    }
    let text = fs::read_to_string(file)?;
    ensure!(text.matches(old).count() == before, "the old token's text also occurs elsewhere in the file");
    let text = text.replace(old, new);
    let reads_back = Kubeconfig::from_yaml(&text).is_ok_and(|kubeconfig| holders(kubeconfig, new) >= before);
    ensure!(reads_back, "the token would need quotes");

    // A rename never leaves half a kubeconfig. It must replace a link's target, not the link.
    let file = file.canonicalize()?;
    let mut draft = tempfile::NamedTempFile::new_in(file.parent().context("it has no folder")?)?;
    draft.write_all(text.as_bytes())?;
    draft.as_file().set_permissions(file.metadata()?.permissions())?;
    draft.persist(file)?;
    Ok(())
}
