#![allow(dead_code)]
use core::fmt;

#[derive(Debug, Clone, Copy)]
struct Point {
    x: f32,
    tag: (u8, Option<i64>),
}

#[derive(Debug)]
struct Meters(f64);

#[derive(Debug)]
struct Unit;

#[derive(Debug)]
struct Wide {
    a: u8,
    b: i16,
    c: bool,
    d: char,
    e: &'static str,
    f: [u32; 2],
    g: (),
}

#[derive(Debug)]
struct Six(i32, i32, i32, i32, i32, i32);

#[derive(Debug)]
enum Shape {
    Empty,
    Circle(f32),
    Box { corner: Point, sides: [u16; 2] },
}

struct Custom(i32);

impl fmt::Debug for Custom {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "<{:03}> ", self.0)?;
        f.debug_struct("Custom").field("twice", &(2 * self.0)).finish_non_exhaustive()?;
        f.debug_map().entry(&self.0, &"a").entry(&2, &[self.0]).finish()
    }
}

fn shape(n: i32, point: Point) -> Shape {
    match n & 3 {
        0 => Shape::Empty,
        1 => Shape::Circle(point.x),
        _ => Shape::Box { corner: point, sides: [n as u16, 7] },
    }
}

fn say(how: u32, n: i32, x: &[f32]) {
    let point = Point { x: x[1], tag: (n as u8, (n < 0).then_some(n as i64)) };
    let wide = Wide { a: 1, b: n as i16, c: n > 0, d: '\n', e: "é\"\t", f: [n as u32, 2], g: () };
    match how {
        0 => panic!("{:?} {:?} {:?}", [n, 2, 3], [[n as i8; 2]; 2], [0u8; 0]),
        1 => panic!("{x:?} {:6.2?} {:?}", &x[1..3], &x[..0]),
        2 => panic!("{:?} {:?} {:?}", (n, x[0], true), (n,), ((), "text")),
        3 => panic!("{point:?} {:?} {Unit:?}", Meters(x[2] as f64)),
        4 => panic!("{wide:?} {:?}", Six(n, 1, 2, 3, 4, 5)),
        5 => panic!("{:?}", [shape(n + 2, point), shape(n + 3, point), shape(n, point)]),
        6 => panic!("{:#?} {:#?}", shape(n, point), ([0u8; 0], Unit, Some([n]))),
        7 => panic!("{:?} {:?} {:?}", Custom(n), n..7, Some(Some(Some(Some(Some(Some(n))))))),
        8 => panic!("{:x?} {:#06X?} {:?} {:?}", [n, 255], n as u8, u8::try_from(n), x[0].partial_cmp(&x[1])),
        9 => assert_eq!(Some((n, [x[0]; 2])), None, "at {point:?}"),
        10 => panic!("{:?} {:p} {:?}", (n as u8 as usize) as *const u8, x.len() as *mut f32, &None::<u64>),
        _ => {}
    }
}

#[cuda_device::kernel]
pub fn panics(how: u32, n: i32, x: &[f32]) {
    say(how, n, x)
}

#[cuda_device::kernel]
pub fn prints(x: &[f32], out: &mut [u32]) {
    let t = cuda_device::thread::index_1d().get();
    out[t] = dbg!(t as u32 * 2) + 1;
    if t == 1 {
        dbg!();
        let (point, _) = dbg!(Point { x: x[1], tag: (3, Some(-4)) }, x);
        assert!(point.x < 9.0, "{point:?}");
    }
}

#[cuda_device::kernel]
pub fn prints_too_much(x: &[[f32; 50]]) {
    dbg!(x);
}

#[cuda_device::kernel]
pub fn prints_with_debug(x: &[f32]) {
    let pair = (x.len(), [true]);
    cuda_device::gpu_printf!("{{{:.2f}}} {:?}% {pair:?} {:#x} {}\n", x[0], &x[..2], 255, Some(1).is_some());
    cuda_device::gpu_printf!("{{:?}} {:.1f}\n", x[3]);
}
