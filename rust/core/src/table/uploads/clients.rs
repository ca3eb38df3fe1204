//! A second client for the table's store, because Lance hides the multipart calls of its own.
//!
//! Each is set up from the same options and environment as Lance's, and serves one task.

use std::sync::Arc;
use std::time::Duration;

use aws_config::BehaviorVersion;
use lance::Dataset;
use lance_core::utils::parse::str_is_truthy;
use lance_io::object_store::providers::aws::build_aws_credential;
use lance_io::object_store::{ObjectStoreParams, StorageOptions};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, resolve_bucket_region};
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder};
use object_store::multipart::MultipartStore;
use object_store::{RetryConfig, StaticCredentialProvider};
use url::Url;

use crate::base::error::Result;

type Client = Arc<dyn MultipartStore>;

/// None for a store that Lance does not reach through `object_store`'s own clients.
pub(super) async fn of(dataset: &Dataset) -> Result<Option<Client>> {
    let params = dataset.store_params().cloned().unwrap_or_default();
    let options = match params.get_accessor() {
        Some(accessor) => accessor.get_storage_options().await?.0,
        None => Default::default(),
    };
    let options = StorageOptions::new(options);
    let by_opendal = (options.get("use_opendal")).is_some_and(|on| str_is_truthy(on));
    let Some(url) = Url::parse(dataset.uri()).ok().filter(|_| !by_opendal) else {
        return Ok(None);
    };
    Ok(match url.scheme() {
        "s3" | "s3+ddb" => Some(s3(url.host_str().unwrap_or_default(), options, params).await?),
        "az" | "abfss" => Some(azure(url, options)?),
        "gs" => google(url, options)?,
        _ => None,
    })
}

fn retries(options: &StorageOptions) -> RetryConfig {
    RetryConfig {
        max_retries: options.client_max_retries(),
        retry_timeout: Duration::from_secs(options.client_retry_timeout()),
        ..RetryConfig::default()
    }
}

async fn s3(
    bucket: &str,
    mut options: StorageOptions,
    params: ObjectStoreParams,
) -> Result<Client> {
    use AmazonS3ConfigKey::{Endpoint, Region, S3Endpoint};
    options.with_env_s3();
    let mut config = options.as_s3_options();
    let profile = match std::env::var_os("AWS_PROFILE") {
        Some(_) => Some(aws_config::load_defaults(BehaviorVersion::latest()).await),
        None => None,
    };
    if let Some(endpoint) = profile.as_ref().and_then(|it| it.endpoint_url()) {
        config.entry(Endpoint).or_insert(endpoint.to_string());
    }
    let mut client = options.client_options()?;
    for (key, value) in &config {
        if let AmazonS3ConfigKey::Client(key) = key {
            client = client.with_config(*key, value);
        }
    }
    let region = match config.get(&Region) {
        Some(region) => Some(region.clone()),
        None if config.contains_key(&Endpoint) || config.contains_key(&S3Endpoint) => {
            profile.and_then(|it| it.region().map(ToString::to_string))
        }
        None => Some(resolve_bucket_region(bucket, &client).await?),
    };
    let (credentials, region) = build_aws_credential(
        params.s3_credentials_refresh_offset,
        None,
        Some(&config),
        region,
        params.get_accessor(),
        options.aws_provider_scheme()?,
    )
    .await?;
    let mut builder = AmazonS3Builder::new()
        .with_client_options(client)
        .with_s3_express(bucket.ends_with("--x-s3"));
    for (key, value) in config {
        builder = builder.with_config(key, value);
    }
    let builder = (builder.with_bucket_name(bucket).with_region(region))
        .with_credentials(credentials)
        .with_retry(retries(&options));
    Ok(Arc::new(builder.build()?))
}

fn azure(url: Url, mut options: StorageOptions) -> Result<Client> {
    options.with_env_azure();
    let mut builder = MicrosoftAzureBuilder::new()
        .with_url(url)
        .with_retry(retries(&options))
        .with_client_options(options.client_options()?);
    for (key, value) in options.as_azure_options() {
        builder = builder.with_config(key, value);
    }
    Ok(Arc::new(builder.build()?))
}

/// None under workload identity federation, whose credentials only Lance's own client can read.
fn google(url: Url, mut options: StorageOptions) -> Result<Option<Client>> {
    options.with_env_gcs();
    let mut builder = GoogleCloudStorageBuilder::new()
        .with_url(url)
        .with_retry(retries(&options))
        .with_client_options(options.client_options()?);
    for (key, value) in options.as_gcs_options() {
        builder = builder.with_config(key, value);
    }
    if let Some(bearer) = options.get("google_storage_token").cloned() {
        let token = StaticCredentialProvider::new(GcpCredential { bearer });
        builder = builder.with_credentials(Arc::new(token));
    }
    Ok(builder.build().ok().map(|client| Arc::new(client) as _))
}
