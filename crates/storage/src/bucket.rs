//! One bucket or container of a cloud's store.

use std::{
    fs::File,
    ops::Range,
    os::unix::fs::FileExt,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures_util::{StreamExt, TryStreamExt, future::BoxFuture, stream};
use muster_model::{data::Scheme, number};
use object_store::{
    ClientOptions, CredentialProvider, GetOptions, GetRange, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig,
    aws::AmazonS3Builder, azure::MicrosoftAzureBuilder, gcp::GoogleCloudStorageBuilder, multipart::MultipartStore,
    path::Path as Key,
};

use crate::{
    Error, Location, Object, Result, Settings, aws, blocking,
    error::{unless_missing, within},
};

/// The longest wait for a short answer, or for the next bytes of a long one.
pub const PROMPTLY: Duration = Duration::from_secs(30);
const CREDENTIALS_DEADLINE: Duration = Duration::from_secs(60);
const WRITE_BYTES: usize = 1 << 20;
const LOOKS_AT_ONCE: usize = 16;

pub trait Store: ObjectStore + MultipartStore {}

impl<T: ObjectStore + MultipartStore> Store for T {}

type Authorize = Box<dyn Fn() -> BoxFuture<'static, object_store::Result<()>> + Send + Sync>;

pub struct Bucket {
    pub store: Box<dyn Store>,
    /// `None` for a public bucket.
    authorize: Option<Authorize>,
    was_authorized: AtomicBool,
    has_named_source: bool,
}

impl Bucket {
    pub async fn open(settings: &Settings, location: &Location) -> Result<Self> {
        muster_trust::install_default_crypto();
        // The library's own retries could begin a write long after its caller's leave has run out.
        let retry = RetryConfig { max_retries: 0, ..RetryConfig::default() };
        let options = ClientOptions::new().with_allow_http(true).with_timeout_disabled();
        let name = location.bucket();
        let (store, authorize, public): (Box<dyn Store>, _, _) = match location.scheme() {
            Scheme::Google => {
                let builder = settings.google(GoogleCloudStorageBuilder::new().with_client_options(options));
                let store = builder.with_bucket_name(name).with_retry(retry).build()?;
                (Box::new(store.clone()), authorizer(store.credentials()), "GOOGLE_SKIP_SIGNATURE")
            }
            Scheme::Azure => {
                let builder = settings.azure(MicrosoftAzureBuilder::new().with_client_options(options));
                let store = builder.with_container_name(name).with_retry(retry).build()?;
                let authorize = authorizer(store.credentials());
                (Box::new(store), authorize, "AZURE_SKIP_SIGNATURE")
            }
            Scheme::S3 | Scheme::File => {
                let builder =
                    aws::configure(AmazonS3Builder::new().with_client_options(options), settings, name).await?;
                let store = builder.with_bucket_name(name).with_retry(retry).with_disable_bulk_delete(true).build()?;
                (Box::new(store.clone()), authorizer(store.credentials()), "AWS_SKIP_SIGNATURE")
            }
        };
        let authorize = (!settings.is_true(public)).then_some(authorize);
        let has_named_source = settings.names_a_source(location.scheme());
        Ok(Self { store, authorize, was_authorized: AtomicBool::new(false), has_named_source })
    }

    /// A source of credentials that nobody named and that has never answered is missing. Any other is only down.
    pub async fn authorize(&self) -> Result<()> {
        let Some(authorize) = &self.authorize else { return Ok(()) };
        let result = within(CREDENTIALS_DEADLINE, authorize()).await;
        let was_authorized = self.was_authorized.fetch_or(result.is_ok(), Ordering::Relaxed);
        result.map_err(|error| match error {
            _ if was_authorized => Error::Down(format!("the credentials cannot be renewed: {error}")),
            Error::Down(_) if self.has_named_source => Error::Down(format!("the credentials cannot be got: {error}")),
            _ => Error::Refused(format!("no credentials were found: {error}")),
        })
    }

    pub async fn head(&self, location: &Location) -> Result<ObjectMeta> {
        within(PROMPTLY, self.store.head(&key(location)?)).await
    }

    pub async fn read(&self, location: &Location, range: Range<u64>) -> Result<Vec<u8>> {
        let options = GetOptions { range: Some(range.into()), ..GetOptions::default() };
        let mut body = within(PROMPTLY, self.store.get_opts(&key(location)?, options)).await?.into_stream();
        let mut bytes = Vec::new();
        while let Some(chunk) = within(PROMPTLY, body.try_next()).await? {
            bytes.extend_from_slice(&chunk);
        }
        Ok(bytes)
    }

    pub async fn delete(&self, location: &Location) -> Result<()> {
        within(PROMPTLY, self.store.delete(&key(location)?)).await
    }

    pub async fn list(&self, prefix: &Location, most: usize) -> Result<Vec<Object>> {
        let (mut listing, mut objects) = (self.store.list(Some(&key(prefix)?)), Vec::new());
        while let Some(found) = within(PROMPTLY, listing.try_next()).await? {
            if let Some(name) = found.location.as_ref().strip_prefix(prefix.key()).filter(|name| !name.is_empty()) {
                objects.push(object(prefix.join(name).map_err(Error::Refused)?, &found));
            }
            if objects.len() > most {
                return Err(too_many(most));
            }
        }
        // A console's empty "folder/" is listed without its slash, under a name that no object has.
        let (empty, mut objects): (Vec<_>, Vec<_>) = objects.into_iter().partition(|object| object.size == 0);
        let mut looks = stream::iter(empty).map(|listed| self.confirm(listed)).buffer_unordered(LOOKS_AT_ONCE);
        while let Some(confirmed) = looks.try_next().await? {
            objects.extend(confirmed);
        }
        Ok(objects)
    }

    async fn confirm(&self, listed: Object) -> Result<Option<Object>> {
        let found = unless_missing(self.head(&listed.location).await)?;
        Ok(found.filter(|found| found.size == 0).map(|_| listed))
    }

    pub async fn get(&self, wanted: &Object, path: &Path) -> Result<()> {
        let path = path.to_owned();
        let (file, mut offset) = blocking(move || open_partial(&path)).await?;
        if offset >= wanted.size {
            return Ok(());
        }
        let options = GetOptions { range: (offset > 0).then_some(GetRange::Offset(offset)), ..GetOptions::default() };
        let answer = within(PROMPTLY, self.store.get_opts(&key(&wanted.location)?, options)).await?;
        if object(wanted.location.clone(), &answer.meta) != *wanted {
            return Err(Error::Changed);
        }
        let (mut body, mut bytes) = (answer.into_stream(), Vec::new());
        while offset < wanted.size {
            let chunk = within(PROMPTLY, body.try_next()).await?;
            bytes.extend_from_slice(&chunk.ok_or_else(|| Error::Down("the download was cut short".to_owned()))?);
            let end = offset + bytes.len() as u64;
            if bytes.len() >= WRITE_BYTES || end >= wanted.size {
                let file = file.clone();
                // By position, so that a write which outlives its caller does no harm to the next.
                bytes =
                    blocking(move || file.write_all_at(&bytes, offset).map(|()| bytes).map_err(Error::disk)).await?;
                bytes.clear();
                offset = end;
            }
        }
        Ok(())
    }
}

fn authorizer<C: 'static>(provider: &Arc<dyn CredentialProvider<Credential = C>>) -> Authorize {
    let provider = provider.clone();
    Box::new(move || {
        let provider = provider.clone();
        Box::pin(async move { provider.get_credential().await.map(drop) })
    })
}

fn open_partial(path: &Path) -> Result<(Arc<File>, u64)> {
    let file = File::options().write(true).create(true).truncate(false).open(path).map_err(Error::disk)?;
    let length = file.metadata().map_err(Error::disk)?.len();
    Ok((Arc::new(file), length))
}

pub fn too_many(most: usize) -> Error {
    Error::Refused(format!("it has more than the limit of {} objects", number(most as u64)))
}

pub fn key(location: &Location) -> Result<Key> {
    Key::parse(location.key()).map_err(|error| Error::Refused(error.to_string()))
}

/// A listing and a download quote the same tag differently.
pub fn object(location: Location, found: &ObjectMeta) -> Object {
    let tag = found.e_tag.as_deref().map(|tag| tag.trim_matches('"').to_owned());
    Object { location, size: found.size, version: tag.unwrap_or_else(|| found.last_modified.timestamp().to_string()) }
}
