//! Turns values into keys and back.
//!
//! Lance sorts floats by IEEE total order, and strings by their UTF-8 bytes.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BinaryArray, BooleanArray, Int64Array, make_array,
};
use arrow::buffer::{Buffer, OffsetBuffer, ScalarBuffer};
use arrow::compute::cast;
use arrow::datatypes::{ArrowNativeType, DataType};
use arrow::util::display::array_value_to_string;

use super::key::{ByteKeys, Keys};
use crate::base::error::{Error, Result};
use crate::base::limits;

const SIGN: u64 = 1 << 63;

/// How a type's values become keys.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Form {
    Boolean,
    /// These three carry their width in bytes.
    Signed(usize),
    Unsigned(usize),
    Float(usize),
    /// A little-endian signed number of this many bytes, too wide for a word.
    Wide(usize),
    FixedBytes(usize),
    VariableBytes,
}

/// Turns the values of one type into keys and back.
#[derive(Debug, Clone)]
pub(super) struct Codec {
    data_type: DataType,
    form: Form,
}

impl Codec {
    /// `None` for a type that Lance's B-tree does not take.
    pub fn new(data_type: &DataType) -> Option<Self> {
        use DataType::*;
        let width = data_type.primitive_width().unwrap_or(0);
        let form = match data_type {
            Boolean => Form::Boolean,
            Int8 | Int16 | Int32 | Int64 | Date32 | Date64 | Time32(_) | Time64(_)
            | Timestamp(..) | Duration(_) => Form::Signed(width),
            UInt8 | UInt16 | UInt32 | UInt64 => Form::Unsigned(width),
            Float16 | Float32 | Float64 => Form::Float(width),
            Decimal128(..) | Decimal256(..) => Form::Wide(width),
            FixedSizeBinary(width @ 1..) => Form::FixedBytes(*width as usize),
            Utf8 | LargeUtf8 | Utf8View | Binary | LargeBinary | BinaryView => Form::VariableBytes,
            _ => return None,
        };
        Some(Self {
            data_type: data_type.clone(),
            form,
        })
    }

    pub fn data_type(&self) -> &DataType {
        &self.data_type
    }

    pub fn has_words(&self) -> bool {
        use Form::*;
        matches!(self.form, Boolean | Signed(_) | Unsigned(_) | Float(_))
    }

    pub fn no_keys(&self) -> Keys {
        match self.has_words() {
            true => Keys::Words(Vec::new()),
            false => Keys::Bytes(ByteKeys::with_capacity(0, 0)),
        }
    }

    /// Appends the keys of `values`, which has this codec's type and no nulls.
    pub fn encode(&self, values: &dyn Array, keys: &mut Keys) -> Result<()> {
        match keys {
            Keys::Words(words) => self.encode_words(values, words),
            Keys::Bytes(keys) => self.encode_bytes(values, keys)?,
        }
        Ok(())
    }

    fn encode_words(&self, values: &dyn Array, words: &mut Vec<u64>) {
        fn each<T: ArrowNativeType>(data: &ArrayData, to: &mut Vec<u64>, f: impl Fn(T) -> i64) {
            let values = data.buffer::<T>(0)[..data.len()].iter();
            to.extend(values.map(|value| f(*value) as u64 ^ SIGN));
        }
        let data = &values.to_data();
        match self.form {
            Form::Signed(1) => each::<i8>(data, words, i64::from),
            Form::Signed(2) => each::<i16>(data, words, i64::from),
            Form::Signed(4) => each::<i32>(data, words, i64::from),
            Form::Signed(_) => each::<i64>(data, words, |value| value),
            Form::Unsigned(1) => each::<u8>(data, words, i64::from),
            Form::Unsigned(2) => each::<u16>(data, words, i64::from),
            Form::Unsigned(4) => each::<u32>(data, words, i64::from),
            Form::Unsigned(_) => each::<u64>(data, words, |value| (value ^ SIGN) as i64),
            Form::Float(2) => each::<i16>(data, words, |bits| total_order(bits.into(), 16)),
            Form::Float(4) => each::<i32>(data, words, |bits| total_order(bits.into(), 32)),
            Form::Float(_) => each::<i64>(data, words, |bits| total_order(bits, 64)),
            _ => words.extend((values.as_boolean().values().iter()).map(|b| u64::from(b) ^ SIGN)),
        }
    }

    fn encode_bytes(&self, values: &dyn Array, keys: &mut ByteKeys) -> Result<()> {
        let (Form::Wide(width) | Form::FixedBytes(width)) = self.form else {
            return append_variable(values, keys);
        };
        let data = values.to_data();
        let bytes = &data.buffers()[0][data.offset() * width..][..data.len() * width];
        check_room(keys, bytes.len(), width)?;
        for value in bytes.chunks_exact(width) {
            keys.push(value);
            if self.form == Form::Wide(width) {
                let start = keys.data.len() - width;
                keys.data[start..].reverse();
                keys.data[start] ^= 0x80;
            }
        }
        Ok(())
    }

    pub fn decode(&self, keys: Keys) -> Result<ArrayRef> {
        let values = ArrayData::builder(self.data_type.clone()).len(keys.len());
        let buffer = match (keys, self.form) {
            (Keys::Words(words), Form::Boolean) => {
                let bits = words.into_iter().map(|word| word != SIGN);
                return Ok(Arc::new(BooleanArray::new(bits.collect(), None)));
            }
            (Keys::Words(words), _) => self.decode_words(words),
            (Keys::Bytes(keys), Form::VariableBytes) => {
                let exact = arrow::compute::CastOptions {
                    safe: false,
                    ..Default::default()
                };
                let values =
                    arrow::compute::cast_with_options(&binary(keys), &self.data_type, &exact);
                return values.map_err(|error| Error::invalid(format!("a key is wrong: {error}")));
            }
            (Keys::Bytes(keys), _) => self.decode_fixed(keys)?,
        };
        let values = values.add_buffer(buffer).align_buffers(true);
        Ok(make_array(values.build()?))
    }

    fn decode_words(&self, words: Vec<u64>) -> Buffer {
        fn each<T: ArrowNativeType>(words: Vec<u64>, f: impl Fn(i64) -> T) -> Buffer {
            let values = words.into_iter().map(|word| f((word ^ SIGN) as i64));
            Buffer::from_vec(values.collect::<Vec<T>>())
        }
        match self.form {
            Form::Signed(1) | Form::Unsigned(1) => each(words, |key| key as u8),
            Form::Signed(2) | Form::Unsigned(2) => each(words, |key| key as u16),
            Form::Signed(4) | Form::Unsigned(4) => each(words, |key| key as u32),
            Form::Unsigned(_) => Buffer::from_vec(words),
            Form::Float(2) => each(words, |key| total_order(key, 16) as u16),
            Form::Float(4) => each(words, |key| total_order(key, 32) as u32),
            Form::Float(_) => each(words, |key| total_order(key, 64)),
            _ => each(words, |key| key),
        }
    }

    fn decode_fixed(&self, mut keys: ByteKeys) -> Result<Buffer> {
        let (Form::Wide(width) | Form::FixedBytes(width)) = self.form else {
            return Err(Error::internal("byte keys for a type of word keys"));
        };
        if (0..keys.len()).any(|at| keys.get(at).len() != width) {
            return Err(Error::invalid(format!(
                "a key is wrong: those of type {} have {width} bytes",
                self.data_type
            )));
        }
        if self.form == Form::Wide(width) {
            for key in keys.data.chunks_exact_mut(width) {
                key[0] ^= 0x80;
                key.reverse();
            }
        }
        Ok(Buffer::from_vec(keys.data))
    }

    /// The type in which an outside engine gets keys. Any engine sorts these two alike.
    pub fn engine_type(&self) -> DataType {
        match self.has_words() {
            true => DataType::Int64,
            false => DataType::Binary,
        }
    }

    pub fn to_engine(keys: Keys) -> ArrayRef {
        match keys {
            Keys::Words(words) => {
                let keys = words.into_iter().map(|word| (word ^ SIGN) as i64);
                Arc::new(Int64Array::from(keys.collect::<Vec<_>>()))
            }
            Keys::Bytes(keys) => Arc::new(binary(keys)),
        }
    }

    /// The codec that gives this one's keys from what an engine sends: values, or engine keys.
    pub fn for_input(&self, given: &DataType) -> Option<Self> {
        let codec = Self::new(given)?;
        let fits = match (given, &self.data_type) {
            (DataType::Timestamp(given, _), DataType::Timestamp(own, _)) => given == own,
            (DataType::Binary | DataType::LargeBinary, _) => !self.has_words(),
            _ if codec.form == Form::VariableBytes => self.form == Form::VariableBytes,
            _ => *given == self.data_type || *given == self.engine_type(),
        };
        fits.then_some(codec)
    }

    /// A key from [`Keys::to_bytes`], or a null, as its value for a message.
    pub fn show(&self, key: Option<&[u8]>) -> String {
        const LONGEST: usize = 60;
        let Some(key) = key else {
            return "null".into();
        };
        let mut keys = self.no_keys();
        match &mut keys {
            Keys::Words(words) => words.extend(key.try_into().map(u64::from_be_bytes)),
            Keys::Bytes(keys) => keys.push(key),
        }
        let values = self.decode(keys).ok().filter(|values| !values.is_empty());
        let text = values.and_then(|values| array_value_to_string(&values, 0).ok());
        let text = text.unwrap_or_else(|| format!("{key:x?}"));
        text.chars().take(LONGEST).collect()
    }
}

/// Flips all but the sign of a negative float's sign-extended bits. It is its own inverse.
#[inline]
fn total_order(bits: i64, width: u32) -> i64 {
    bits ^ ((bits >> 63) & (i64::MAX >> (64 - width)))
}

fn binary(keys: ByteKeys) -> BinaryArray {
    let offsets = OffsetBuffer::new(ScalarBuffer::from(keys.offsets));
    BinaryArray::new(offsets, Buffer::from_vec(keys.data), None)
}

fn append_variable(values: &dyn Array, keys: &mut ByteKeys) -> Result<()> {
    fn append<O: ArrowNativeType>(data: &ArrayData, keys: &mut ByteKeys) -> Result<()> {
        let offsets = &data.buffer::<O>(0)[..=data.len()];
        let (start, end) = (offsets[0].as_usize(), offsets[data.len()].as_usize());
        let lengths = offsets
            .windows(2)
            .map(|o| o[1].as_usize() - o[0].as_usize());
        check_room(keys, end - start, lengths.max().unwrap_or(0))?;
        let base = keys.data.len();
        let ends = offsets[1..].iter();
        (keys.offsets).extend(ends.map(|end| (base + end.as_usize() - start) as i32));
        keys.data.extend_from_slice(&data.buffers()[1][start..end]);
        Ok(())
    }
    match values.data_type() {
        _ if values.is_empty() => Ok(()),
        DataType::Utf8 | DataType::Binary => append::<i32>(&values.to_data(), keys),
        DataType::LargeUtf8 | DataType::LargeBinary => append::<i64>(&values.to_data(), keys),
        _ => append::<i64>(&cast(values, &DataType::LargeBinary)?.to_data(), keys),
    }
}

fn check_room(keys: &ByteKeys, more: usize, longest: usize) -> Result<()> {
    limits::KEY_BYTES.check(longest, "a value")?;
    keys.check_room(more)
}
