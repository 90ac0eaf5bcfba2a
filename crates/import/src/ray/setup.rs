//! File mounts, set-up commands and the image.

use super::machines::Cloud;
use crate::{Draft, Locate, Yaml, secrets, shell, tree::Tree};

const STEPS: &str = "Each step runs once on a machine, in a login shell in the home folder, as under Ray. Take the `ran` guard \
    off a step that is safe to repeat, such as a mount: it then runs at every boot and repair too.\n\
    A task reads no ~/.bashrc. Where it needs what that sets, run it with `bash -lic`.";

pub fn translate(tree: &Tree, cloud: Option<Cloud>, locate: Locate, pool: &mut Draft) {
    let root = tree.root();
    let image = root.get("docker.worker_image").or(root.get("docker.image"));
    let account = account(tree, cloud);
    if let Some(account) = account.filter(|account| *account != "root" && !image.is_set()) {
        pool.set("user", account);
    }
    let files = files(tree, account.or(root.get("auth.ssh_user").text()), locate);
    let advice = "Ray put these into its container. Here they are on the machine; name them in a job's `volumes`.";
    pool.set("files", if image.is_set() { files.noted(advice) } else { files });

    let mut steps = Vec::new();
    for (key, name) in
        [("initialization_commands", "init"), ("setup_commands", "setup"), ("worker_setup_commands", "worker")]
    {
        if image.is_set() && name != "init" {
            root.get(key).leave("it ran inside Ray's container; build it into the image");
            continue;
        }
        for (number, command) in (1..).zip(root.get(key).take_texts("prepare")) {
            let name = format!("{name}-{number}");
            let (home, bash) = match account {
                Some(account) => (account, format!("sudo -Hu {account} bash -lic")),
                None => ("", "bash -lic".to_owned()),
            };
            let once = shell::once(&format!(".muster-ran-$MUSTER_NODE-{name}"), &bash, command);
            steps.push(Yaml::map([
                ("name", name),
                ("run", format!("cd ~{home} || exit\n{once}")),
                ("timeout", "1h".into()),
            ]));
        }
    }
    pool.set("prepare", Yaml::List(steps).noted(STEPS));
    if image.is_set() {
        let advice = "This only pulls it, and the machines need Docker. Give each job the same `image`.";
        pool.set("images", Yaml::list([image.word_or_blank("images", "the container image")]).noted(advice));
    }
}

/// Who takes the place of Ray's login on a cloud's machine, where the agent is root.
fn account(tree: &Tree, cloud: Option<Cloud>) -> Option<&str> {
    let login = tree.root().get("auth.ssh_user");
    Some(match cloud? {
        Cloud::Aws => {
            let is_plain = login.text().is_some_and(|name| muster_model::names::check("user", name).is_ok());
            is_plain.then(|| login.take_word("the user of steps")).flatten().unwrap_or("ubuntu")
        }
        Cloud::Azure => {
            login.leave("the login on Muster's Azure machines is azureuser");
            "azureuser"
        }
        Cloud::Gcp => {
            login.leave("Ray made this account, and Muster makes none; steps and tasks run as root");
            "root"
        }
    })
}

fn files(tree: &Tree, account: Option<&str>, locate: Locate) -> Yaml {
    let home = match account.filter(|name| !name.contains("YOUR_")) {
        Some("root") => "/root".to_owned(),
        Some(account) => format!("/home/{account}"),
        None => muster_model::blank::mark("the home folder on the nodes"),
    };
    let mut files = Vec::new();
    for (target, local) in tree.root().get("file_mounts").entries() {
        if local.text().is_some_and(secrets::is_secret_file) || secrets::is_secret_file(target) {
            local.leave("it looks like a credential, which is never copied; see `muster secret set`");
        } else if let Some(path) = local.take("files") {
            let target = match target.strip_prefix('~') {
                Some(rest) => format!("{home}{rest}"),
                None if target.starts_with('/') => target.to_owned(),
                None => format!("{home}/{}", target.trim_start_matches("./")),
            };
            let missing = || Yaml::blank(&format!("the local path of {path}, which was not found"));
            files.push((target, locate(&tree.name, path).map_or_else(missing, Yaml::from)));
        }
    }
    Yaml::map(files)
}
