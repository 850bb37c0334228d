//! Notices a change of Flyte's config files. Flyte's own Pod restarts for one, and ours does not.

use std::time::Duration;

use tokio::time::sleep;

use taskaction_settings::Config;

const INTERVAL: Duration = Duration::from_secs(5);

/// Waits until the files have changed into settings that can be used.
pub async fn next_config(current: &Config) -> Config {
    let mut last_error = String::new();
    loop {
        sleep(INTERVAL).await;
        match current.with_changed_flyte_files() {
            Ok(Some(config)) => {
                tracing::info!("Flyte's config has changed; using it from now on");
                log_warnings(&config);
                return config;
            }
            Ok(None) => last_error.clear(),
            Err(error) if error.to_string() == last_error => {}
            Err(error) => {
                last_error = error.to_string();
                tracing::warn!(
                    error = last_error,
                    "cannot use Flyte's changed config; keeping the last"
                );
            }
        }
    }
}

pub fn log_warnings(config: &Config) {
    for warning in &config.flyte.warnings {
        tracing::warn!(warning, "Flyte setting");
    }
}
