//! Kubernetes quantities (`1500m`, `2Gi`, `1e3`) as exact numbers.

/// The quantity in billionths, the finest unit that Kubernetes keeps, rounded up as it does.
/// `None` for text that is malformed, negative or beyond 10^29.
pub fn nanos(text: &str) -> Option<u128> {
    let text = text.strip_prefix('+').unwrap_or(text);
    let (number, suffix) = text.split_at(
        text.find(|c: char| !c.is_ascii_digit() && c != '.')
            .unwrap_or(text.len()),
    );
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let (twos, tens) = scale(suffix)?;
    let value = digits.checked_mul(1 << twos)?;
    let tens = tens
        .checked_add(9)?
        .checked_sub(i32::try_from(fraction.len()).ok()?)?;
    let power = 10u128.checked_pow(tens.unsigned_abs())?;
    if tens < 0 {
        Some(value.div_ceil(power))
    } else {
        value.checked_mul(power)
    }
}

/// The powers of two and of ten that a suffix stands for.
fn scale(suffix: &str) -> Option<(u32, i32)> {
    let binary = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]
        .into_iter()
        .zip((10..).step_by(10))
        .map(|(s, n)| (s, (n, 0)));
    let decimal = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]
        .into_iter()
        .zip((-9..).step_by(3));
    match binary
        .chain(decimal.map(|(s, n)| (s, (0, n))))
        .find(|(name, _)| *name == suffix)
    {
        Some((_, scale)) => Some(scale),
        None => Some((0, suffix.strip_prefix(['e', 'E'])?.parse().ok()?)),
    }
}

#[cfg(test)]
mod tests {
    use super::nanos;

    #[test]
    fn reads_every_notation_exactly() {
        const ONE: u128 = 1_000_000_000;
        for (text, expected) in [
            ("0", 0),
            ("2", 2 * ONE),
            ("1500m", ONE * 3 / 2),
            (".5", ONE / 2),
            ("1.5Ki", 1536 * ONE),
            ("8Ei", (1 << 63) * ONE),
            ("1e3", 1000 * ONE),
            ("1E", 10u128.pow(18) * ONE),
            ("0.1n", 1),
        ] {
            assert_eq!(nanos(text), Some(expected), "{text}");
        }
    }

    #[test]
    fn refuses_the_rest() {
        for text in [
            "",
            "Gi",
            "-1",
            "1.2.3",
            "1gb",
            "1e",
            "1e99",
            "1e2147483647",
            "1 Gi",
            "é",
        ] {
            assert_eq!(nanos(text), None, "{text}");
        }
    }
}
