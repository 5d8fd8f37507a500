//! As much of Protocol Buffers as AESM's messages take: fields that are numbers or bytes.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

const NUMBER: u64 = 0;
const BYTES: u64 = 2;

fn put_number(output: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        output.push(number as u8 | 0x80);
        number >>= 7;
    }
    output.push(number as u8);
}

fn take_number(input: &mut &[u8]) -> Option<u64> {
    let length = input.iter().take(10).position(|byte| byte & 0x80 == 0)? + 1;
    Some(input.split_off(..length)?.iter().rev().fold(0, |number, byte| number << 7 | u64::from(byte & 0x7F)))
}

pub fn encode(fields: &[(u64, Value)]) -> Vec<u8> {
    let mut output = Vec::new();
    for &(field, value) in fields {
        let (kind, number, bytes) = match value {
            Value::Number(number) => (NUMBER, number, &[][..]),
            Value::Bytes(bytes) => (BYTES, bytes.len() as u64, bytes),
        };
        put_number(&mut output, field << 3 | kind);
        put_number(&mut output, number);
        output.extend(bytes);
    }
    output
}

/// The value of the field `wanted`, or `None` if it is absent or the message is malformed before it.
pub fn find(mut message: &[u8], wanted: u64) -> Option<Value<'_>> {
    loop {
        let (key, number) = (take_number(&mut message)?, take_number(&mut message)?);
        let value = match key & 7 {
            NUMBER => Value::Number(number),
            BYTES => Value::Bytes(message.split_off(..number as usize)?),
            _ => return None,
        };
        if key >> 3 == wanted {
            return Some(value);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The two examples in the format's own guide to its encoding.
    const EXAMPLE: &[u8] = b"\x08\x96\x01\x12\x07testing";

    #[test]
    fn the_encoding_is_the_standard_one() {
        let fields = [(1, Value::Number(150)), (2, Value::Bytes(b"testing"))];
        assert_eq!(encode(&fields), EXAMPLE);
        assert_eq!([1, 2, 3].map(|field| find(EXAMPLE, field)), [Some(fields[0].1), Some(fields[1].1), None]);
        assert_eq!(find(&encode(&[(17, Value::Number(u64::MAX))]), 17), Some(Value::Number(u64::MAX)));
    }

    #[test]
    fn a_message_that_is_cut_or_changed_gives_only_its_own_bytes() {
        for at in 0..EXAMPLE.len() {
            assert_eq!(find(&EXAMPLE[..at], 2), None);
            for byte in 0..=u8::MAX {
                let message = [&EXAMPLE[..at], &[byte; 9], &EXAMPLE[at..]].concat();
                if let Some(Value::Bytes(bytes)) = find(&message, 2) {
                    assert!(bytes.len() < message.len());
                }
            }
        }
    }
}
