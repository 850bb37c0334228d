use taskaction_cluster::describe;

/// Each kind has an exit code of its own.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A task failed, or would be denied.
    #[error("{0}")]
    Failed(String),
    #[error("{0}")]
    Input(String),
    #[error("{0}")]
    Cluster(String),
    #[error("timed out; the actions go on")]
    TimedOut,
    /// kubectl has said so already.
    #[error("the command exited with code {0}")]
    OfTheCommand(i32),
    /// By the signal with this number.
    #[error("interrupted")]
    Interrupted(i32),
}

impl Error {
    pub fn not_an_array(name: &str) -> Self {
        Self::Input(format!("{name} is not an array, so it has no --index"))
    }

    pub fn exit_code(&self) -> i32 {
        match self {
            Self::Failed(_) => 1,
            Self::Input(_) => 2,
            Self::Cluster(_) => 3,
            Self::TimedOut => 4,
            Self::OfTheCommand(code) => *code,
            Self::Interrupted(signal) => 128 + signal,
        }
    }
}

impl From<taskaction_documents::Error> for Error {
    fn from(error: taskaction_documents::Error) -> Self {
        Self::Input(error.to_string())
    }
}

impl From<taskaction_archive::Error> for Error {
    fn from(error: taskaction_archive::Error) -> Self {
        Self::Cluster(error.to_string())
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        let why = describe(&error);
        match error {
            kube::Error::Api(status) if matches!(status.code, 400 | 409 | 422) => Self::Input(why),
            kube::Error::Api(status) if matches!(status.code, 401 | 403) => {
                Self::Cluster(format!("refused: {why}"))
            }
            kube::Error::Api(status)
                if status.code == 404 && status.details.as_ref().is_none_or(|it| it.name.is_empty()) =>
            {
                Self::Cluster(
                    "this cluster does not have the TaskAction CRD: is the operator installed?".to_owned(),
                )
            }
            _ => Self::Cluster(why),
        }
    }
}
