//! What an owner says of a VM.

use ebb_core::{CacheScore, Class, Job, Label, Name};

use crate::v1;
use crate::values::{Malformed, Wire};

/// No name is an empty string.
pub(crate) fn encode_name(name: &Option<Name>) -> String {
    name.as_ref().map(Name::to_string).unwrap_or_default()
}

pub(crate) fn decode_name(text: &str) -> Result<Option<Name>, Malformed> {
    Ok((!text.is_empty()).then(|| Name::new(text)).transpose()?)
}

const CLASSES: [v1::Class; 4] =
    [v1::Class::Intense, v1::Class::Discrete, v1::Class::Concurrent, v1::Class::NonHpc];

impl Wire for Label {
    type Form = v1::Label;

    fn encode(&self) -> v1::Label {
        v1::Label {
            class: CLASSES[self.class as usize].into(),
            cache_score: self.score.get(),
            application: encode_name(&self.application),
            job: self.job.as_ref().map(|job| job.name.to_string()).unwrap_or_default(),
            job_size: self.job.as_ref().map_or(0, |job| job.size),
        }
    }

    fn decode(form: v1::Label) -> Result<Self, Malformed> {
        let class = CLASSES
            .iter()
            .position(|&class| i32::from(class) == form.class)
            .ok_or(Malformed::Missing)?;
        Ok(Self {
            class: Class::ALL[class],
            score: CacheScore::new(form.cache_score)?,
            application: decode_name(&form.application)?,
            job: decode_name(&form.job)?.map(|name| Job { name, size: form.job_size }),
        })
    }
}
