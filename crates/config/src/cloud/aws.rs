//! The keys that every source in AWS has.

use fishweir_net::SecretSource;

use crate::error::Invalid;

/// Defines `Table`, with its own keys after the common ones. Serde cannot both flatten and refuse unknown keys.
macro_rules! table {
    ($expecting:literal, { $($own:tt)* }) => {
        #[derive(Clone, serde::Deserialize)]
        #[serde(deny_unknown_fields, expecting = $expecting)]
        pub(crate) struct Table {
            region: Option<String>,
            endpoint: Option<String>,
            sts_endpoint: Option<String>,
            access_key_id: Option<String>,
            secret_access_key: Option<fishweir_net::SecretSource>,
            session_token: Option<fishweir_net::SecretSource>,
            profile: Option<String>,
            role_arn: Option<String>,
            external_id: Option<String>,
            $($own)*
        }

        impl Table {
            fn access(&self) -> super::aws::Access<'_> {
                super::aws::Access {
                    region: &self.region,
                    endpoint: &self.endpoint,
                    sts_endpoint: &self.sts_endpoint,
                    access_key_id: &self.access_key_id,
                    secret_access_key: &self.secret_access_key,
                    session_token: &self.session_token,
                    profile: &self.profile,
                    role_arn: &self.role_arn,
                    external_id: &self.external_id,
                }
            }
        }
    };
}
pub(super) use table;

pub(super) struct Access<'a> {
    pub(super) region: &'a Option<String>,
    pub(super) endpoint: &'a Option<String>,
    pub(super) sts_endpoint: &'a Option<String>,
    pub(super) access_key_id: &'a Option<String>,
    pub(super) secret_access_key: &'a Option<SecretSource>,
    pub(super) session_token: &'a Option<SecretSource>,
    pub(super) profile: &'a Option<String>,
    pub(super) role_arn: &'a Option<String>,
    pub(super) external_id: &'a Option<String>,
}

impl Access<'_> {
    pub(super) fn check(&self) -> Result<(), Invalid> {
        let (key, cause) = match (self.access_key_id, self.secret_access_key, self.session_token) {
            (Some(_), None, _) => ("access_key_id", "it needs a secret_access_key"),
            (None, Some(_), _) => ("secret_access_key", "it needs an access_key_id"),
            (None, _, Some(_)) => ("session_token", "it needs an access_key_id"),
            (Some(_), ..) if self.profile.is_some() => ("profile", "give keys or a profile, not both"),
            _ => return Ok(()),
        };
        Err(Invalid::new(cause).key(key))
    }

    /// The settings, without the secrets. A job made from them shows whether they are valid.
    #[cfg(feature = "aws")]
    pub(super) fn unsigned(&self) -> fishweir_connectors::aws::Aws {
        let mut aws = fishweir_connectors::aws::Aws::default();
        [aws.region, aws.endpoint, aws.sts_endpoint, aws.profile, aws.role_arn, aws.external_id] =
            [self.region, self.endpoint, self.sts_endpoint, self.profile, self.role_arn, self.external_id]
                .map(Clone::clone);
        aws
    }

    #[cfg(feature = "aws")]
    pub(super) fn aws(&self, source: &crate::SourceConfig) -> Result<fishweir_connectors::aws::Aws, Invalid> {
        let mut aws = self.unsigned();
        aws.tls.clone_from(&source.tls);
        if let (Some(id), Some(secret)) = (self.access_key_id, self.secret_access_key) {
            let mut keys =
                fishweir_connectors::aws::Keys::new(id.trim(), source.secret("secret_access_key", secret)?);
            keys.session_token =
                self.session_token.as_ref().map(|it| source.secret("session_token", it)).transpose()?;
            aws.keys = Some(keys);
        }
        Ok(aws)
    }
}

/// Puts a connector's refusal at the key that its message begins with, if that is one of `keys` or a common one.
pub(super) fn at_key(fault: &fishweir_event::Fault, keys: &[&'static str]) -> Invalid {
    let (message, common) =
        (fault.to_string(), ["region", "endpoint", "sts_endpoint", "role_arn", "external_id"]);
    let keyed =
        |key: &&'static str| Some(Invalid::new(message.strip_prefix(key)?.strip_prefix(": ")?).key(key));
    keys.iter().chain(&common).find_map(keyed).unwrap_or_else(|| Invalid::new(&message))
}

/// Implements `Connector` for a `Table` that has a `job` method. `$keys` are those that its faults can name.
macro_rules! job {
    ($key:literal, $feature:literal, $manner:ident, $keys:expr) => {
        impl super::Connector for Table {
            fn key(&self) -> &'static str {
                $key
            }

            fn manner(&self) -> super::Manner {
                super::Manner::$manner
            }

            fn check(&self) -> Result<(), crate::error::Invalid> {
                self.access().check()?;
                #[cfg(feature = $feature)]
                self.job(&self.access().unsigned(), &crate::SourceConfig::default())
                    .map_err(|fault| super::aws::at_key(&fault, &$keys))?;
                Ok(())
            }

            #[cfg(feature = $feature)]
            fn add_to(
                &self,
                builder: fishweir_engine::Builder,
                source: &crate::SourceConfig,
            ) -> Result<fishweir_engine::Builder, crate::error::Invalid> {
                let job = self.job(&self.access().aws(source)?, source);
                Ok(builder
                    .source(source.scheduled(job.map_err(|fault| super::aws::at_key(&fault, &$keys))?)?))
            }
        }
    };
}
pub(super) use job;
