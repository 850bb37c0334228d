//! The node can pull nothing, so images are built from this machine's programs.

use std::{ffi::OsStr, fs, path::Path};

use taskaction_testbed::{
    process::{built, run},
    repository,
};
use tokio::{process::Command, sync::OnceCell};

use crate::Test;

/// The Dockerfile's image, with the test build in it, under the chart's default name.
pub async fn load_operator() -> Test {
    static LOADED: OnceCell<()> = OnceCell::const_new();
    let name = concat!(
        "docker.io/library/taskaction-operator:",
        env!("CARGO_PKG_VERSION")
    );
    LOADED.get_or_try_init(|| build_operator(name)).await.copied()
}

async fn build_operator(name: &str) -> Test {
    let context = tempfile::tempdir()?;
    for program in ["taskaction-operator", "kubectl-taskaction"] {
        copy_with_libraries(&built(program)?, &context.path().join("dist")).await?;
    }
    let dockerfile = repository("Dockerfile");
    load(
        name,
        &[
            "--build-arg=SOURCE=prebuilt".as_ref(),
            "--file".as_ref(),
            dockerfile.as_ref(),
            context.path().as_ref(),
        ],
    )
    .await
}

/// Under the name that the recipes use.
pub async fn load_kubectl() -> Test {
    static LOADED: OnceCell<()> = OnceCell::const_new();
    LOADED
        .get_or_try_init(|| build_kubectl("registry.k8s.io/kubectl:v1.34.3"))
        .await
        .copied()
}

async fn build_kubectl(name: &str) -> Test {
    let context = tempfile::tempdir()?;
    let kubectl = run(Command::new("sh").args(["-c", "command -v kubectl"]), "").await?;
    copy_with_libraries(Path::new(kubectl.trim()), context.path()).await?;
    fs::write(
        context.path().join("Dockerfile"),
        "FROM scratch\nCOPY . /\nENTRYPOINT [\"/kubectl\"]\n",
    )?;
    load(name, &[context.path().as_ref()]).await
}

async fn copy_with_libraries(program: &Path, root: &Path) -> Test {
    // A program that needs no library may still need the loader, which `ldd` then names only for the shell.
    let libraries = run(
        Command::new("sh")
            .args(["-c", r#"ldd "$0" /bin/sh | grep -v :$"#])
            .arg(program),
        "",
    )
    .await?;
    let libraries = libraries
        .split_whitespace()
        .filter_map(|word| Some((Path::new(word), root.join(word.strip_prefix('/')?))));
    for (from, to) in libraries.chain([(program, root.join(program.file_name().unwrap_or_default()))]) {
        fs::create_dir_all(to.parent().unwrap_or(&to))?;
        fs::copy(from, to)?;
    }
    Ok(())
}

async fn load(name: &str, arguments: &[&OsStr]) -> Test {
    run(
        Command::new(repository("tests/cluster/load-image"))
            .arg(name)
            .args(arguments),
        "",
    )
    .await
    .map(drop)
}
