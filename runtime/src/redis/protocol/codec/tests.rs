use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::IpAddr;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde::Deserialize;

use super::*;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct User {
    id: u64,
    name: String,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Irregular {
    #[serde(flatten)]
    origin: Origin,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    note: Option<String>,
    grid: BTreeMap<(u8, u8), f64>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Origin {
    Remote { address: IpAddr },
    Local { path: String },
}

fn create_irregular_value() -> Irregular {
    let address = IpAddr::from([192, 0, 2, 1]);
    Irregular {
        origin: Origin::Remote { address },
        note: None,
        grid: [((1, 2), f64::INFINITY)].into(),
    }
}

const TIMING: RemoteTiming = RemoteTiming {
    ttl: Duration::from_secs(60),
    load_duration: Duration::from_millis(300),
    key_ttl: Duration::MAX,
};

fn encode_value<T: Serialize + DeserializeOwned + PartialEq>(value: &T) -> Vec<u8> {
    encode(CachedResult::Value(value), TIMING).unwrap()
}

fn decode_value<T: Serialize + DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    match decode(bytes).ok()?.result {
        CachedResult::Value(value) => Some(value),
        _ => None,
    }
}

#[test]
fn stored_bytes_match_format_1() {
    let golden = |kind, value| {
        hex::decode(["01", kind, "0000000003938700", "00000000000493e0", value].concat()).unwrap()
    };
    let user = User { id: 7, name: "Ada".into() };
    let value = golden("00", "82a2696407a46e616d65a3416461");
    let (absent, not_found) = (golden("01", ""), golden("02", ""));
    assert_eq!(encode_value(&user), value);
    assert_eq!(encode::<User>(CachedResult::None, TIMING).unwrap(), absent);
    assert_eq!(encode::<User>(CachedResult::NotFound, TIMING).unwrap(), not_found);

    let read = |bytes| decode::<User>(bytes).unwrap();
    assert_eq!(decode_value(&value), Some(user));
    assert_eq!((read(&value).ttl, read(&value).load_duration), (TIMING.ttl, TIMING.load_duration));
    assert!(matches!(read(&absent).result, CachedResult::None));
    assert!(matches!(read(&not_found).result, CachedResult::NotFound));
}

#[test]
fn digest_is_sha_256_of_message_pack_key() {
    let Digest(bytes) = compute_digest(&("a".to_owned(), 1_u64)).unwrap();
    assert_eq!(
        hex::encode(bytes),
        "c0ad4d07d5b7ddfdff484ba81623e5d060abc4acaaed9b5096c2a8a0ef8a9816"
    );
    assert_eq!(compute_digest(&7_u8), compute_digest(&7_usize));
}

#[test]
fn keys_that_print_alike_have_different_digests() {
    let pair = |a: &str, b: &str| compute_digest(&(a.to_owned(), b.to_owned())).unwrap();
    assert_ne!(pair("x:y", "z"), pair("x", "y:z"));
    assert_ne!(compute_digest(&(4, 56)).unwrap(), compute_digest(&(45, 6)).unwrap());
    let empty = Some(String::new());
    assert_ne!(compute_digest(&None::<String>).unwrap(), compute_digest(&empty).unwrap());
}

#[test]
fn key_not_identified_by_its_encoding_has_no_digest() {
    #[derive(PartialEq, Eq, Serialize, Deserialize)]
    struct Scoped {
        #[serde(skip)]
        tenant: u32,
    }
    assert_eq!(compute_digest(&Scoped { tenant: 1 }), None);
    assert_eq!(compute_digest(&Some(None::<u8>)), None);
    assert_eq!(compute_digest(&(0..64).collect::<HashSet<u8>>()), None);
}

#[test]
fn flattened_untagged_and_omitted_fields_round_trip() {
    let bytes = encode_value(&create_irregular_value());
    assert_eq!(decode_value(&bytes), Some(create_irregular_value()));
}

#[test]
fn truncated_extended_and_other_formats_do_not_decode() {
    let bytes = encode_value(&create_irregular_value());
    for length in 0..bytes.len() {
        assert_eq!(decode_value::<Irregular>(&bytes[..length]), None);
    }
    assert_eq!(decode_value::<Irregular>(&[&bytes[..], &[0]].concat()), None);
    for format in [0, 2] {
        assert_eq!(decode_value::<Irregular>(&[&[format], &bytes[1..]].concat()), None);
    }
}

#[test]
fn deep_nesting_does_not_overflow_the_stack() {
    let mut bytes = encode_value(&());
    let nil = bytes.pop().unwrap();
    bytes.extend([0x91; 100_000]);
    bytes.push(nil);
    assert_eq!(get_decode_error::<Tree>(&bytes), CodecError::TooDeep);

    // rmp-serde does not count enum variants as levels.
    let mut bytes = encode_value(&Expression::Leaf);
    bytes.splice(HEADER_LENGTH..HEADER_LENGTH, b"\x81\xa3Not".repeat(200_000));
    assert_eq!(get_decode_error::<Expression>(&bytes), CodecError::TooDeep);
}

#[test]
fn mutated_bytes_decode_to_something_stable_or_not_at_all() {
    let valid = encode_value(&create_irregular_value());
    let mut random = StdRng::seed_from_u64(1);
    let mut decoded_count = 0;
    for _ in 0..50_000 {
        let mut bytes = valid.clone();
        for _ in 0..random.random_range(1..4) {
            let index = random.random_range(0..bytes.len());
            match random.random_range(0..3) {
                0 => bytes[index] = random.random(),
                1 => bytes.insert(index, random.random()),
                _ => drop(bytes.remove(index)),
            }
        }
        if let Some(value) = decode_value::<Irregular>(&bytes) {
            let bytes = append_value(Vec::new(), &value).unwrap();
            let copy = read_value::<Irregular>(&bytes).unwrap();
            // Compared as text, since a mutation may make a NaN.
            assert_eq!(format!("{copy:?}"), format!("{value:?}"));
            decoded_count += 1;
        }
    }
    assert!((1_000..40_000).contains(&decoded_count), "{decoded_count} decoded");
}

const HEADER_LENGTH: usize = 18;

#[derive(PartialEq, Serialize, Deserialize)]
struct Tree(Vec<Tree>);

#[derive(PartialEq, Serialize, Deserialize)]
enum Expression {
    Leaf,
    Not(Box<Expression>),
}

fn get_encode_error<T: Serialize + DeserializeOwned + PartialEq>(value: &T) -> CodecError {
    encode(CachedResult::Value(value), TIMING).unwrap_err()
}

fn get_decode_error<T: Serialize + DeserializeOwned>(bytes: &[u8]) -> CodecError {
    decode::<T>(bytes).err().expect("decoding fails")
}

#[test]
fn encode_rejects_value_that_decodes_to_unequal_value() {
    #[derive(PartialEq, Serialize, Deserialize)]
    struct Account {
        #[serde(skip)]
        is_admin: bool,
    }

    #[derive(PartialEq, Serialize, Deserialize)]
    #[serde(untagged)]
    enum Amount {
        Cents(u32),
        Dollars(u32),
    }

    #[derive(PartialEq, Serialize, Deserialize)]
    struct Null(());

    assert_eq!(get_encode_error(&Account { is_admin: true }), CodecError::NotEqual);
    assert_eq!(get_encode_error(&Amount::Dollars(1)), CodecError::NotEqual);
    assert_eq!(get_encode_error(&vec![(1, Some(None::<u8>))]), CodecError::NotEqual);
    assert_eq!(get_encode_error(&BTreeMap::from([(1, Some(Null(())))])), CodecError::NotEqual);
    assert_eq!(get_encode_error(&f64::NAN), CodecError::NotEqual);
    encode_value(&(
        Account { is_admin: false },
        Amount::Cents(1),
        Some(vec![None::<u8>]),
        u128::MAX,
    ));
}

#[test]
fn encode_rejects_value_that_does_not_decode() {
    #[derive(PartialEq, Serialize, Deserialize)]
    #[serde(tag = "kind")]
    enum Event {
        Transfer { amount: u128 },
    }
    assert_eq!(get_encode_error(&Event::Transfer { amount: u128::MAX }), CodecError::Deserialize);
}

#[test]
fn encode_rejects_deep_value_without_stack_overflow() {
    let nest =
        |depth| (0..depth).fold(Expression::Leaf, |inner, _| Expression::Not(Box::new(inner)));
    encode_value(&nest(127));
    assert_eq!(get_encode_error(&nest(128)), CodecError::TooDeep);
    // Its recursive `Drop` would overflow the stack.
    let expression = std::mem::ManuallyDrop::new(nest(200_000));
    assert_eq!(get_encode_error(&*expression), CodecError::TooDeep);
}

#[test]
fn decode_rejects_stored_field_that_type_does_not_retain() {
    #[derive(PartialEq, Eq, Hash, Serialize, Deserialize)]
    struct Original {
        limit: Option<u32>,
    }

    #[derive(PartialEq, Eq, Hash, Serialize, Deserialize)]
    struct Renamed {
        quota: Option<u32>,
    }

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Extended {
        note: Option<String>,
        limit: Option<u32>,
    }

    let create_original = || Original { limit: Some(5) };
    let bytes = encode_value(&create_original());
    assert_eq!(get_decode_error::<Renamed>(&bytes), CodecError::UnknownField);
    assert_eq!(decode_value(&bytes), Some(Extended { note: None, limit: Some(5) }));

    let bytes = encode_value(&BTreeMap::from([(1, vec![create_original()])]));
    assert_eq!(get_decode_error::<BTreeMap<u8, Vec<Renamed>>>(&bytes), CodecError::UnknownField);
    let bytes = encode_value(&HashMap::from([(create_original(), 1)]));
    assert_eq!(get_decode_error::<HashMap<Renamed, u8>>(&bytes), CodecError::UnknownField);
}

#[test]
fn collections_with_random_order_round_trip() {
    let map = HashMap::<_, _>::from_iter(
        (0..300).map(|index| (index.to_string(), HashSet::<u32>::from_iter(0..index))),
    );
    assert_eq!(decode_value(&encode_value(&map)), Some(map));
}
