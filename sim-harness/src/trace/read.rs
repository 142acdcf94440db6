//! Finds a trace's files, and recognises their format.

use std::path::{Path, PathBuf};
use std::time::Duration;

use rayon::prelude::*;

use super::grid::{self, Series};
use super::{Generator, PUBLISHED_STEP, Selection, Sizes, Trace, headerless, jobs, swf, table};
use crate::input::{self, InputError};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString, strum::VariantNames,
)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Format {
    PlanetLab,
    Google,
    Bitbrains,
    Materna,
    Csv,
    Swf,
}

#[derive(Clone, Debug, Default)]
pub struct ReadOptions {
    /// Recognised from the content if `None`.
    pub format: Option<Format>,
    /// 300 s if `None`, except in a plain CSV, where it is the usual time between rows.
    pub step: Option<Duration>,
    pub sizes: Sizes,
    pub jobs: Selection,
}

/// What one file holds.
pub(super) struct Parsed {
    pub hosts: super::SeenHosts,
    pub jobs: (Vec<swf::Record>, swf::Skipped),
    pub format: Format,
    pub series: Vec<Series>,
    pub notes: Vec<String>,
}

impl Trace {
    /// Reads a file, a folder of files, or the spec of a [`Generator`].
    pub fn read(path: &Path, options: &ReadOptions) -> Result<Self, InputError> {
        let is_spec =
            |text: &&str| text.split(':').next() == Some(Generator::NAME) && !path.exists();
        if let Some(spec) = path.to_str().filter(is_spec) {
            return Ok(spec
                .parse::<Generator>()
                .map_err(|error| InputError::new(path, error))?
                .generate());
        }
        if options
            .step
            .is_some_and(|step| step < Duration::from_secs(1) || step > Duration::from_secs(86_400))
        {
            return Err(InputError::new(path, "the step must be from 1 s to a day"));
        }
        let files = list_files(path)?;
        // Collected whole, so that the error reported is the first file's, whichever thread won.
        let parsed: Vec<_> = files.par_iter().map(|file| parse_file(file, options)).collect();
        let parsed: Vec<Parsed> = parsed.into_iter().collect::<Result<_, _>>()?;

        let format = parsed[0].format;
        if let Some((file, other)) =
            files.iter().zip(&parsed).find(|(_, other)| other.format != format)
        {
            let cause = format!(
                "is in the {} format, but {} is in the {format} format",
                other.format,
                files[0].display()
            );
            return Err(InputError::new(file, cause));
        }
        let trace = if format == Format::Swf {
            of_log(parsed, options)
        } else {
            of_series(parsed, options)
        };
        Ok(Trace {
            name: path.display().to_string(),
            ..trace.map_err(|cause| InputError::new(path, cause))?
        })
    }
}

fn of_log(parsed: Vec<Parsed>, options: &ReadOptions) -> Result<Trace, String> {
    let [log] = <[Parsed; 1]>::try_from(parsed)
        .map_err(|_| "the folder holds several job logs; name one of them")?;
    jobs::build(log.jobs.0, log.jobs.1, options.step.unwrap_or(PUBLISHED_STEP), options)
}

fn of_series(mut parsed: Vec<Parsed>, options: &ReadOptions) -> Result<Trace, String> {
    let Selection { from, until, count, .. } = options.jobs;
    if !from.is_zero() || until.is_some() || count.is_some() {
        return Err(
            "--from, --until and --jobs select from a job log, and this is a trace of VMs".into()
        );
    }
    let step = options.step.or((parsed[0].format != Format::Csv).then_some(PUBLISHED_STEP));
    let mut notes: Vec<String> = parsed.iter().flat_map(|file| file.notes.clone()).collect();
    notes.sort();
    notes.dedup();
    let mut hosts = super::SeenHosts::default();
    parsed.iter_mut().for_each(|file| hosts.merge(std::mem::take(&mut file.hosts)));
    let mut trace = grid::build(
        parsed.into_iter().flat_map(|file| file.series).collect(),
        step,
        &options.sizes,
    )?;
    trace.notes.extend(notes);
    Ok(Trace { hosts, ..trace })
}

fn list_files(path: &Path) -> Result<Vec<PathBuf>, InputError> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let unreadable = |error| InputError::new(path, format!("cannot be read: {error}"));
    let mut names = Vec::new();
    for entry in path.read_dir().map_err(unreadable)? {
        let entry = entry.map_err(unreadable)?;
        if !entry.file_name().as_encoded_bytes().starts_with(b".") {
            names.push((entry.file_name(), entry.file_type().map_err(unreadable)?.is_dir()));
        }
    }
    names.sort_unstable();
    if let Some((folder, _)) = names.iter().find(|(_, is_folder)| *is_folder) {
        let cause = format!(
            "holds folders, but a trace is one folder of files; try {}",
            path.join(folder).display()
        );
        return Err(InputError::new(path, cause));
    }
    if names.is_empty() {
        return Err(InputError::new(path, "the folder is empty: it holds no trace files"));
    }
    Ok(names.into_iter().map(|(name, _)| path.join(name)).collect())
}

fn parse_file(path: &Path, options: &ReadOptions) -> Result<Parsed, InputError> {
    input::with_text(path, |text| match options.format {
        Some(Format::PlanetLab | Format::Google) => headerless::parse(path, text, options.format),
        Some(Format::Swf) => read_log(path, text),
        None if table::has_header(text) => table::parse(path, text, None),
        None if text.starts_with("; ") || swf::is_log(text) => read_log(path, text),
        None => headerless::parse(path, text, None),
        Some(_) => table::parse(path, text, options.format),
    })
}

fn read_log(path: &Path, text: &str) -> Result<Parsed, InputError> {
    Ok(Parsed {
        format: Format::Swf,
        hosts: Default::default(),
        jobs: swf::parse(path, text)?,
        series: Vec::new(),
        notes: Vec::new(),
    })
}

/// The name of the VM whose samples fill this file.
pub(super) fn vm_name(path: &Path) -> String {
    let mut name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    for ending in [".gz", ".csv"] {
        if name.to_ascii_lowercase().ends_with(ending) {
            name.truncate(name.len() - ending.len());
        }
    }
    name
}
