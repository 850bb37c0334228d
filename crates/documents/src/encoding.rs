/// The text in `bytes`, or the line on which they stop being text.
pub fn decode(bytes: &[u8]) -> Result<String, u64> {
    let text = match bytes {
        // Without a byte order mark, the first character is ASCII and its other half is zero.
        [0xFF, 0xFE, ..] | [1..=255, 0, ..] => utf16(bytes, u16::from_le_bytes)?,
        [0xFE, 0xFF, ..] | [0, 1..=255, ..] => utf16(bytes, u16::from_be_bytes)?,
        _ => str::from_utf8(bytes)
            .map_err(|error| last_line(&String::from_utf8_lossy(&bytes[..error.valid_up_to()])))?
            .to_owned(),
    };
    Ok(text.trim_start_matches('\u{FEFF}').to_owned())
}

fn utf16(bytes: &[u8], order: fn([u8; 2]) -> u16) -> Result<String, u64> {
    let (pairs, rest) = bytes.as_chunks();
    let mut text = String::new();
    for character in char::decode_utf16(pairs.iter().copied().map(order)) {
        text.push(character.map_err(|_| last_line(&text))?);
    }
    if rest.is_empty() { Ok(text) } else { Err(last_line(&text)) }
}

fn last_line(text: &str) -> u64 {
    text.split('\n').count() as u64
}
