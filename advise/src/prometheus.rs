//! Range queries of any length.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rayon::prelude::*;
use serde::Deserialize;
use ureq::tls::{RootCerts, TlsConfig};

use crate::Window;

/// Prometheus refuses over 11,000 points a series, and 50 million samples a query.
const POINTS_PER_QUERY: usize = 1000;
const ANSWER_BYTES_MAX: u64 = 2 << 30;
const TIMEOUT: Duration = Duration::from_secs(180);

#[derive(Debug, thiserror::Error)]
pub enum PrometheusError {
    #[error("cannot query {url}: {cause}")]
    Unreachable { url: String, cause: String },
    #[error("Prometheus refused `{query}`: {cause}")]
    Refused { query: String, cause: String },
    #[error("{0}")]
    NoHistory(String),
}

pub(crate) type Labels = BTreeMap<String, String>;
/// A value for each step of the window; NaN where there is none.
pub(crate) type Values = Vec<f32>;

#[derive(Deserialize)]
struct Answer {
    data: Option<Matrix>,
    error: Option<String>,
}

#[derive(Deserialize)]
struct Matrix {
    result: Vec<Series>,
}

#[derive(Deserialize)]
struct Series {
    metric: Labels,
    values: Vec<(f64, Box<str>)>,
}

pub struct Prometheus {
    url: String,
    token: Option<String>,
    agent: ureq::Agent,
}

impl Prometheus {
    /// A user and password may stand in the URL.
    pub fn new(url: &str, token: Option<String>) -> Self {
        #[allow(deprecated, reason = "ring lacks only post-quantum key exchange")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(provider)
            .root_certs(RootCerts::PlatformVerifier)
            .build();
        let config = ureq::Agent::config_builder()
            .tls_config(tls)
            .http_status_as_error(false)
            .timeout_global(Some(TIMEOUT));
        let scheme = if url.contains("://") { "" } else { "http://" };
        Self {
            url: format!("{scheme}{}", url.trim_end_matches('/')),
            token,
            agent: config.build().into(),
        }
    }

    /// Its URL without any user and password.
    pub fn name(&self) -> String {
        match self.url.split_once("://").zip(self.url.rsplit_once('@')) {
            Some(((scheme, _), (_, rest))) => format!("{scheme}://{rest}"),
            None => self.url.clone(),
        }
    }

    fn ask(
        &self,
        query: &str,
        [start, end, step]: [i64; 3],
    ) -> Result<Vec<Series>, PrometheusError> {
        let unreachable = |cause: String| PrometheusError::Unreachable {
            url: self.name(),
            cause: cause.replace(&self.url, &self.name()),
        };
        let request = self.agent.post(format!("{}/api/v1/query_range", self.url));
        let request = self.token.iter().fold(request, |request, token| {
            request.header("Authorization", format!("Bearer {token}"))
        });
        let form = [
            ("query", query.to_owned()),
            ("start", start.to_string()),
            ("end", end.to_string()),
            ("step", step.to_string()),
        ];
        let mut response =
            request.send_form(form).map_err(|error| unreachable(error.to_string()))?;
        let body = response
            .body_mut()
            .with_config()
            .limit(ANSWER_BYTES_MAX)
            .read_to_vec()
            .map_err(|error| unreachable(error.to_string()))?;
        match serde_json::from_slice(&body) {
            Ok(Answer { data: Some(matrix), .. }) => Ok(matrix.result),
            Ok(Answer { error: Some(cause), .. }) => {
                Err(PrometheusError::Refused { query: query.into(), cause })
            }
            _ => Err(unreachable(format!(
                "the answer ({}) is not that of Prometheus's API",
                response.status()
            ))),
        }
    }

    pub(crate) fn range(
        &self,
        query: &str,
        window: &Window,
    ) -> Result<BTreeMap<Labels, Values>, PrometheusError> {
        let part = |first: usize| {
            let last = (first + POINTS_PER_QUERY).min(window.steps) - 1;
            let series = self.ask(query, [window.time(first), window.time(last), window.step_s])?;
            let place = |Series { metric, values }| {
                let mut part = vec![f32::NAN; last + 1 - first];
                for (time, value) in values {
                    let index = ((time - window.time(first) as f64) / window.step_s as f64).round()
                        as usize;
                    part.get_mut(index).into_iter().for_each(|cell| {
                        *cell = value
                            .parse()
                            .ok()
                            .filter(|value: &f32| (0.0..f32::MAX).contains(value))
                            .unwrap_or(f32::NAN)
                    });
                }
                (metric, first, part)
            };
            Ok(series.into_iter().map(place).collect::<Vec<_>>())
        };
        let parts: Vec<_> = (0..window.steps)
            .into_par_iter()
            .step_by(POINTS_PER_QUERY)
            .map(part)
            .collect::<Result<_, _>>()?;
        let mut all = BTreeMap::new();
        for (labels, first, part) in parts.into_iter().flatten() {
            all.entry(labels).or_insert_with(|| vec![f32::NAN; window.steps])
                [first..first + part.len()]
                .copy_from_slice(&part);
        }
        Ok(all)
    }
}
