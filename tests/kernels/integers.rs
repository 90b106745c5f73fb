use cuda_device::{DisjointSlice, kernel};

macro_rules! operations {
    ($a:expr, $b:expr, $int:ty) => {{
        let (a, b): ($int, $int) = ($a, $b);
        let by = b as u32 % <$int>::BITS;
        let divides = b != 0 && !(<$int>::MIN != 0 && a == <$int>::MIN && b == !0);
        [
            a.wrapping_add(b),
            a.wrapping_sub(b),
            a.wrapping_mul(b),
            if divides { a / b } else { 7 },
            if divides { a % b } else { 7 },
            a << by,
            a >> by,
            a.rotate_left(by),
            a.saturating_add(b),
            a.min(b),
            a.count_ones() as $int,
            a.leading_zeros() as $int,
            a.trailing_zeros() as $int,
            a.swap_bytes(),
            !a.overflowing_mul(b).1 as $int,
        ]
    }};
}

#[kernel]
pub fn of_u8(x: &[[u8; 2]], mut out: DisjointSlice<[u8; 15]>) {
    if let Some((o, i)) = out.get_mut_indexed() {
        *o = operations!(x[i.get()][0], x[i.get()][1], u8);
    }
}

#[kernel]
pub fn of_i8(x: &[[i8; 2]], mut out: DisjointSlice<[i8; 15]>) {
    if let Some((o, i)) = out.get_mut_indexed() {
        *o = operations!(x[i.get()][0], x[i.get()][1], i8);
    }
}

#[kernel]
pub fn of_u16(x: &[[u16; 2]], mut out: DisjointSlice<[u16; 15]>) {
    if let Some((o, i)) = out.get_mut_indexed() {
        *o = operations!(x[i.get()][0], x[i.get()][1], u16);
    }
}

#[kernel]
pub fn of_i16(x: &[[i16; 2]], mut out: DisjointSlice<[i16; 15]>) {
    if let Some((o, i)) = out.get_mut_indexed() {
        *o = operations!(x[i.get()][0], x[i.get()][1], i16);
    }
}

#[kernel]
pub fn of_u32(x: &[[u32; 2]], mut out: DisjointSlice<[u32; 15]>) {
    if let Some((o, i)) = out.get_mut_indexed() {
        *o = operations!(x[i.get()][0], x[i.get()][1], u32);
    }
}

#[kernel]
pub fn of_i32(x: &[[i32; 2]], mut out: DisjointSlice<[i32; 15]>) {
    if let Some((o, i)) = out.get_mut_indexed() {
        *o = operations!(x[i.get()][0], x[i.get()][1], i32);
    }
}

#[kernel]
pub fn of_u64(x: &[[u64; 2]], mut out: DisjointSlice<[u64; 15]>) {
    if let Some((o, i)) = out.get_mut_indexed() {
        *o = operations!(x[i.get()][0], x[i.get()][1], u64);
    }
}

#[kernel]
pub fn of_i64(x: &[[i64; 2]], mut out: DisjointSlice<[i64; 15]>) {
    if let Some((o, i)) = out.get_mut_indexed() {
        *o = operations!(x[i.get()][0], x[i.get()][1], i64);
    }
}

#[kernel]
pub fn of_u128(x: &[[u128; 2]], mut out: DisjointSlice<[u128; 15]>) {
    if let Some((o, i)) = out.get_mut_indexed() {
        *o = operations!(x[i.get()][0], x[i.get()][1], u128);
    }
}

#[kernel]
pub fn of_i128(x: &[[i128; 2]], mut out: DisjointSlice<[i128; 15]>) {
    if let Some((o, i)) = out.get_mut_indexed() {
        *o = operations!(x[i.get()][0], x[i.get()][1], i128);
    }
}
