//! Ebb as a user installs it, away from the checkout.

mod common;

use std::path::Path;
use std::process::Command;

use common::*;

fn demonstrates_and_advises(ebb: &Path, scratch: &Scratch) {
    for (arguments, phrase) in [
        ("demo --trace generated:vms=60,hours=3 --speed 1e6", "Saving"),
        ("advise --trace generated:vms=200 --report report.html", "would have saved"),
    ] {
        assert!(
            output(Command::new(ebb).current_dir(scratch.path("")).args(arguments.split(' ')))
                .contains(phrase)
        );
    }
}

fn shell(script: &str) -> String {
    output(Command::new("sh").args(["-ec", script]))
}

/// Takes away all that the test put on this machine.
struct Installed;

impl Drop for Installed {
    fn drop(&mut self) {
        _ = Command::new("sh")
            .args(["-c", "dpkg --purge ebb; rm -rf /etc/ebb /var/lib/ebb; deluser --system ebb"])
            .output();
    }
}

#[test]
#[ignore = "needs root and dpkg-dev, and installs a package on this machine"]
fn the_package_runs_and_keeps_files_certificates_and_store_when_installed_again() {
    assert!(
        !["/etc/ebb", "/var/lib/ebb", "/usr/bin/ebb"].iter().any(|path| Path::new(path).exists()),
        "Ebb is installed here already"
    );
    let (scratch, _installed) = (Scratch::new(), Installed);
    output(
        Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/packaging/build-deb.sh"))
            .arg(env!("CARGO_BIN_EXE_ebb"))
            .current_dir(scratch.path("")),
    );
    let install = || shell(&format!("dpkg --install {}/*.deb", scratch.path("").display()));
    install();
    demonstrates_and_advises(Path::new("/usr/bin/ebb"), &scratch);
    let listing = shell(&format!("dpkg --contents {}/*.deb", scratch.path("").display()));
    assert!(
        ["man1/ebb-advise.1.gz", "completions/ebb", "ebb-agent.service"]
            .iter()
            .all(|file| listing.contains(file))
    );

    let as_ebb = |arguments: &str| {
        let mut command = Command::new("setpriv");
        command.current_dir("/").args(
            "--reuid ebb --regid ebb --clear-groups /usr/bin/ebb"
                .split(' ')
                .chain(arguments.split(' ')),
        );
        command
    };
    output(&mut as_ebb("certs --dir /var/lib/ebb/certs init host"));
    let [port] = free_ports();
    shell(&format!("sed -i s/0.0.0.0:7460/127.0.0.1:{port}/ /etc/ebb/manager.toml"));
    let ask = |command: &str| {
        let _manager =
            Daemon::spawn(as_ebb("manager --config /etc/ebb/manager.toml"), &scratch, "log");
        eventually("the manager listens", || {
            scratch.read("log").contains("listening on").then_some(())
        });
        scratch.json(&format!(
            "{command} --manager 127.0.0.1:{port} --tls /var/lib/ebb/certs/operator-admin"
        ))
    };
    ask("pause");
    install();
    assert_eq!(ask("status")["paused"], true);
}

#[test]
#[ignore = "builds Ebb again, from the last commit"]
fn cargo_installs_it_from_a_git_url() {
    let (scratch, checkout) = (Scratch::new(), env!("CARGO_MANIFEST_DIR"));
    let mut install = Command::new(env!("CARGO"));
    install.current_dir(scratch.path("")).args([
        "install",
        "--locked",
        "--debug",
        "--root",
        ".",
        "--git",
        &format!("file://{checkout}"),
        "ebb",
    ]);
    // Unoptimised and in a folder of its own, which is the quickest way that disturbs no other test.
    output(
        install
            .env("CARGO_TARGET_DIR", scratch.path("target"))
            .env("CARGO_PROFILE_DEV_OPT_LEVEL", "0")
            .env("CARGO_PROFILE_DEV_DEBUG", "false"),
    );
    demonstrates_and_advises(&scratch.path("bin/ebb"), &scratch);
}
