use std::path::PathBuf;

use ebb_pki::{Authority, DEFAULT_DAYS, PkiError, Role, Subject};

use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// The authority's folder. Keep it on the manager's machine
    #[arg(long, global = true, default_value = "certs", value_name = "FOLDER")]
    dir: PathBuf,
    /// How long new certificates last
    #[arg(long, global = true, default_value_t = DEFAULT_DAYS, value_parser = clap::value_parser!(i64).range(1..=3650), value_name = "N")]
    days: i64,
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Args)]
struct Names {
    /// agent, operator or reader
    #[arg(value_parser = role)]
    role: Role,
    /// An agent's is its host's, by which its peers can reach it
    #[arg(required = true)]
    names: Vec<String>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make an authority, and folders for the manager, the operator `admin` and these hosts
    Init { hosts: Vec<String> },
    /// Make more folders
    Add(Names),
    /// Revoke and delete. A running manager heeds this within seconds
    Remove(Names),
    /// Replace every certificate. The old ones work until they expire
    Renew,
    /// Show every certificate, and when it expires
    List,
}

fn role(text: &str) -> Result<Role, &'static str> {
    text.parse()
        .ok()
        .filter(|&role| role != Role::Manager)
        .ok_or("the roles are agent, operator and reader")
}

fn subjects(role: Role, names: &[String]) -> Result<Vec<Subject>, PkiError> {
    names.iter().map(|name| Subject::new(role, name)).collect()
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let (authority, to_add) = match &args.action {
        Action::Init { hosts } => {
            let to_add =
                [subjects(Role::Operator, &["admin".into()])?, subjects(Role::Agent, hosts)?]
                    .concat();
            (Authority::create(&args.dir, args.days)?, to_add)
        }
        Action::Add(Names { role, names }) => {
            (Authority::open(&args.dir)?, subjects(*role, names)?)
        }
        _ => (Authority::open(&args.dir)?, Vec::new()),
    };
    to_add.iter().try_for_each(|subject| authority.add(subject, args.days))?;
    match &args.action {
        Action::Remove(Names { role, names }) => {
            subjects(*role, names)?.iter().try_for_each(|subject| authority.remove(subject))?
        }
        Action::Renew => {
            authority
                .holders()?
                .iter()
                .try_for_each(|holder| authority.renew(&holder.subject, args.days))?;
            output::note("Copy each folder to its owner, and restart the daemons.");
        }
        _ => {}
    }
    let rows = authority.holders()?.into_iter().map(|holder| {
        let expires = humantime::format_rfc3339_seconds(holder.expires).to_string();
        vec![
            authority.folder_of(&holder.subject).display().to_string(),
            expires,
            holder.warning().unwrap_or_default(),
        ]
    });
    output::print(output::table(&["FOLDER", "EXPIRES", ""], rows, usize::MAX))
}
