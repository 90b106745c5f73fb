use cuda_device::kernel;

#[derive(Debug)]
enum Trouble {
    TooSmall,
}

#[kernel]
pub fn say(how: u32, n: i32, x: f32, data: &[u8]) {
    match how {
        0 => panic!("n = {n}, x = {x}, {} é", n > 0),
        1 => panic!("{n:>6}|{n:<+5}|{n:#06x}|{x:.2}|{x:e}|{:?}|{:?}", x.floor(), 'q'),
        2 => assert_eq!(n, 3),
        3 => assert_ne!(n, -42, "n is {}", "unlucky"),
        4 => _ = Err::<u32, _>(Trouble::TooSmall).unwrap(),
        5 => assert!(data[2..n.unsigned_abs() as usize].is_empty()),
        6 => panic!("{1} {0} {1}", u128::MAX - n.unsigned_abs() as u128, n as u8),
        7 => assert_eq!(data.len(), 3),
        _ => todo!(),
    }
}
