/// The text in `bytes`, which are UTF-8 unless a byte order mark says otherwise. An error is the number
/// of the first line that cannot be decoded.
pub fn decode(bytes: &[u8]) -> Result<String, u64> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => Ok(text.into_owned()),
        (text, _, true) => Err(text.lines().take_while(|line| !line.contains('\u{FFFD}')).count() as u64 + 1),
    }
}
