//! Places in object storage.

use std::{fmt, str::FromStr};

/// `scheme://bucket/path`, normalised: the path has no empty, `.` or `..` segment.
#[derive(Clone, Debug, PartialEq, Eq, serde_with::DeserializeFromStr)]
pub struct Uri {
    pub scheme: String,
    pub bucket: String,
    segments: Vec<String>,
}

impl Uri {
    /// `..` in `path` climbs, but no higher than the bucket.
    pub fn join(&self, path: &str) -> Self {
        let mut joined = self.clone();
        for segment in path.split('/') {
            match segment {
                "" | "." => {}
                ".." => drop(joined.segments.pop()),
                _ => joined.segments.push(segment.to_owned()),
            }
        }
        joined
    }

    pub fn bucket_root(&self) -> Self {
        Self {
            segments: Vec::new(),
            ..self.clone()
        }
    }

    pub fn path(&self) -> String {
        self.segments.join("/")
    }

    /// The same path below the two characters that spread an action's outputs over the bucket.
    /// Flyte's services compute this too, so the formula cannot change.
    pub fn sharded(&self, namespace: &str, action: &str) -> Self {
        let bytes = namespace.bytes().chain(*b"/").chain(action.bytes());
        let hash = bytes.fold(0x811c_9dc5_u32, |hash, byte| {
            (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)
        });
        let digit = |index: u32| char::from(b"abcdefghijklmnopqrstuvwxyz0123456789"[(index % 36) as usize]);
        let mut sharded = self.clone();
        sharded
            .segments
            .insert(0, [digit(hash / 36), digit(hash)].iter().collect());
        sharded
    }

    /// Azure has two schemes for one container, whose name may be followed by `@` and the account's host.
    fn is_in_bucket_of(&self, prefix: &Self) -> bool {
        if [self, prefix]
            .iter()
            .all(|uri| matches!(uri.scheme.as_str(), "abfs" | "abfss"))
        {
            return self.bucket == prefix.bucket || self.bucket.split('@').next() == Some(&prefix.bucket);
        }
        (&self.scheme, &self.bucket) == (&prefix.scheme, &prefix.bucket)
    }

    /// Whether it lies under `prefix`, or under a shard of it.
    pub fn is_under(&self, prefix: &Self) -> bool {
        let is_shard = |first: &String| {
            first.len() == 2
                && first
                    .bytes()
                    .all(|c| c.is_ascii_lowercase() || c.is_ascii_digit())
        };
        let unsharded = self
            .segments
            .split_first()
            .filter(|(first, _)| is_shard(first))
            .map(|(_, rest)| rest);
        self.is_in_bucket_of(prefix)
            && [Some(&self.segments[..]), unsharded]
                .into_iter()
                .flatten()
                .any(|path| path.starts_with(&prefix.segments))
    }
}

impl FromStr for Uri {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (scheme, rest) = text
            .split_once("://")
            .ok_or_else(|| format!("\"{text}\" is not like s3://bucket/path"))?;
        let (bucket, path) = rest.split_once('/').unwrap_or((rest, ""));
        if text.contains(|c: char| c.is_control() || c == '\\') || bucket.starts_with('.') {
            return Err(format!("\"{text}\" has characters that storage does not allow"));
        }
        Ok(Self {
            scheme: scheme.to_ascii_lowercase(),
            bucket: bucket.to_owned(),
            segments: Vec::new(),
        }
        .join(path))
    }
}

impl fmt::Display for Uri {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", self.scheme, self.bucket)?;
        self.segments
            .iter()
            .try_for_each(|segment| write!(f, "/{segment}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn uri(text: &str) -> Uri {
        text.parse().unwrap()
    }

    #[test]
    fn shards_as_flyte_does() {
        assert_eq!(
            uri("s3://b/p/d/r1/")
                .sharded("flyte", "r1-a0")
                .join("a0/1")
                .to_string(),
            "s3://b/xt/p/d/r1/a0/1"
        );
        assert_eq!(
            uri("s3://b").sharded("flyte", "myrun-a0").to_string(),
            "s3://b/6b"
        );
    }

    #[test]
    fn an_azure_container_has_several_spellings() {
        for (text, prefix, inside) in [
            ("abfss://data@team.dfs.core.windows.net/x", "abfs://data", true),
            (
                "abfs://data@team.dfs.core.windows.net/x",
                "abfss://data@team.dfs.core.windows.net",
                true,
            ),
            (
                "abfs://data@other.dfs.core.windows.net/x",
                "abfs://data@team.dfs.core.windows.net",
                false,
            ),
            ("abfs://other@data/x", "abfs://data", false),
        ] {
            assert_eq!(uri(text).is_under(&uri(prefix)), inside, "{text}");
        }
    }

    #[test]
    fn no_spelling_escapes_a_prefix() {
        for (text, inside) in [
            ("s3://b/team/x", true),
            ("S3://b//team/./x/../y", true),
            ("s3://b/xt/team/x", true),
            ("s3://b/team/../other", false),
            ("s3://b/team/../../bucket/team", false),
            ("s3://b/team2", false),
            ("s3://b/xyz/team", false),
            ("s3://b.evil/team", false),
            ("s3://user@b/team", false),
            ("gs://b/team", false),
            ("file:///team", false),
        ] {
            assert_eq!(uri(text).is_under(&uri("s3://b/team/")), inside, "{text}");
        }
        assert!(
            ["/etc/passwd", "file://../etc", "s3://b/a\\..\\b"]
                .iter()
                .all(|text| text.parse::<Uri>().is_err())
        );
    }
}
