//! The variables that say where the stores are, and who we are to them.

use std::collections::BTreeMap;

use muster_model::data::Scheme;
use object_store::{
    azure::{AzureConfigKey, MicrosoftAzureBuilder},
    gcp::GoogleCloudStorageBuilder,
};

const PREFIXES: [&str; 3] = ["AWS_", "GOOGLE_", "AZURE_"];
const OTHERS: [&str; 3] = ["HOME", "STORAGE_EMULATOR_HOST", "IDENTITY_ENDPOINT"];

/// These send for credentials to a service that is sure to exist, unlike a machine's own.
const SOURCES: [(Scheme, &[&str]); 3] = [
    (
        Scheme::S3,
        &[
            "AWS_PROFILE",
            "AWS_WEB_IDENTITY_TOKEN_FILE",
            "AWS_CONTAINER_CREDENTIALS_FULL_URI",
            "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
        ],
    ),
    (Scheme::Google, &["GOOGLE_APPLICATION_CREDENTIALS"]),
    (Scheme::Azure, &["AZURE_CLIENT_ID", "IDENTITY_ENDPOINT"]),
];

/// It holds secrets, and so has no `Debug`.
#[derive(Clone, PartialEq, Eq)]
pub struct Settings(pub(crate) BTreeMap<String, String>);

impl Settings {
    pub fn from_variables(variables: impl IntoIterator<Item = (String, String)>) -> Self {
        let matters = |name: &str| PREFIXES.iter().any(|prefix| name.starts_with(prefix)) || OTHERS.contains(&name);
        Self(variables.into_iter().filter(|(name, value)| matters(name) && !value.is_empty()).collect())
    }

    pub fn from_environment() -> Self {
        let variables = std::env::vars_os();
        Self::from_variables(
            variables.filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok())),
        )
    }

    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub(crate) fn is_true(&self, name: &str) -> bool {
        self.get(name).is_some_and(|value| ["true", "1", "yes", "on"].contains(&value.to_lowercase().as_str()))
    }

    pub(crate) fn names_a_source(&self, scheme: Scheme) -> bool {
        SOURCES.iter().filter(|(own, _)| *own == scheme).flat_map(|(_, names)| *names).any(|it| self.get(it).is_some())
    }

    /// Those that `object_store` knows by their own names.
    pub(crate) fn known<K: std::str::FromStr>(&self, prefix: &str) -> Vec<(K, &String)> {
        let ours = self.0.iter().filter(|(name, _)| name.starts_with(prefix));
        ours.filter_map(|(name, value)| Some((name.to_lowercase().parse().ok()?, value))).collect()
    }

    pub(crate) fn google(&self, mut builder: GoogleCloudStorageBuilder) -> GoogleCloudStorageBuilder {
        if let Some(host) = self.get("STORAGE_EMULATOR_HOST") {
            let url = if host.contains("://") { host.to_owned() } else { format!("http://{host}") };
            builder = builder.with_base_url(&url).with_bearer_token("emulator");
        }
        builder =
            self.known("GOOGLE_").into_iter().fold(builder, |builder, (key, value)| builder.with_config(key, value));
        self.get("GOOGLE_BEARER_TOKEN").into_iter().fold(builder, |builder, token| builder.with_bearer_token(token))
    }

    pub(crate) fn azure(&self, builder: MicrosoftAzureBuilder) -> MicrosoftAzureBuilder {
        let connection = self.get("AZURE_STORAGE_CONNECTION_STRING").unwrap_or_default();
        let part = |name: &str| connection.split(';').find_map(|part| part.strip_prefix(name)?.strip_prefix('='));
        let usual = [
            (AzureConfigKey::AccountName, self.get("AZURE_STORAGE_ACCOUNT").or(part("AccountName"))),
            (AzureConfigKey::AccessKey, self.get("AZURE_STORAGE_KEY").or(part("AccountKey"))),
            (AzureConfigKey::SasKey, part("SharedAccessSignature")),
            (AzureConfigKey::Endpoint, part("BlobEndpoint")),
            (AzureConfigKey::MsiEndpoint, self.get("IDENTITY_ENDPOINT")),
        ];
        let usual = usual.into_iter().filter_map(|(key, value)| Some((key, value?)));
        let all = usual.chain(self.known("AZURE_").into_iter().map(|(key, value)| (key, value.as_str())));
        all.fold(builder, |builder, (key, value)| builder.with_config(key, value))
    }
}
