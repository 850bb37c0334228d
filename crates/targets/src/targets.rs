//! The targets that the administrator has configured, and those that an action will try.

use taskaction_lifecycle::{Fault, LOCAL_TARGET, TargetChoice};

use crate::Target;

/// As many as an action may list.
const MAX_DEFAULTS: usize = 16;

/// Every target, with `local` first.
#[derive(Clone, Debug)]
pub struct Targets {
    all: Vec<Target>,
    defaults: Vec<String>,
}

impl Targets {
    /// An error has the key of the setting, and what is wrong with it.
    pub fn new(configured: Vec<Target>, defaults: Vec<String>) -> Result<Self, (&'static str, String)> {
        let mut targets = Self {
            all: vec![Target::named(LOCAL_TARGET)],
            defaults,
        };
        for target in configured {
            if targets.get(&target.name).is_some() {
                return Err(("targets", format!("there are two named {}", target.name)));
            }
            targets.all.push(target);
        }
        let too_many =
            (targets.defaults.len() > MAX_DEFAULTS).then(|| format!("may list at most {MAX_DEFAULTS}"));
        match targets.first_unknown(targets.defaults.iter()).or(too_many) {
            Some(problem) => Err(("defaultTargets", problem)),
            None => Ok(targets),
        }
    }

    /// Gives this image to the targets that name none of their own.
    pub fn with_runner_image(mut self, image: Option<&str>) -> Self {
        for target in self.all.iter_mut().filter(|target| target.runner_image.is_none()) {
            target.runner_image = image.map(str::to_owned);
        }
        self
    }

    pub fn all(&self) -> &[Target] {
        &self.all
    }

    pub fn get(&self, name: &str) -> Option<&Target> {
        self.all.iter().find(|target| target.name == name)
    }

    /// The targets to try for an action that lists `wanted`. An empty list means the default targets.
    pub fn choices(&self, wanted: &[String]) -> Vec<TargetChoice> {
        let mut choices = Vec::<TargetChoice>::new();
        for name in if wanted.is_empty() { &self.defaults } else { wanted } {
            if choices.iter().all(|choice| choice.name != *name) {
                let unschedulable_after = self.get(name).and_then(|target| target.unschedulable_after);
                choices.push(TargetChoice {
                    name: name.clone(),
                    unschedulable_after,
                });
            }
        }
        choices
    }

    /// Refuses a list with an unknown name. Skipping that target would hide a spelling mistake.
    pub fn check(&self, wanted: &[TargetChoice]) -> Result<(), Fault> {
        self.first_unknown(wanted.iter().map(|choice| &choice.name))
            .map_or(Ok(()), |problem| {
                Err(Fault::invalid_spec(format!("spec.targets: {problem}")))
            })
    }

    fn first_unknown<'a>(&self, mut names: impl Iterator<Item = &'a String>) -> Option<String> {
        names
            .find(|name| self.get(name).is_none())
            .map(|name| format!("there is no target named \"{name}\""))
    }
}
