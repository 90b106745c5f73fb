// The host's side of probed_programs.py: `value.probe(line)` adds a record for each of the value's numbers.
#![allow(warnings)]

thread_local!(static RECORDS: std::cell::RefCell<Vec<[f64; 2]>> = Default::default());

trait Probe {
    fn probe(&self, line: u32);
}

impl Probe for u32 {
    fn probe(&self, line: u32) {
        RECORDS.with_borrow_mut(|records| records.push([line.into(), (*self).into()]));
    }
}

impl Probe for f32 {
    fn probe(&self, line: u32) {
        RECORDS.with_borrow_mut(|records| records.push([line.into(), (*self).into()]));
    }
}

impl Probe for [u32; 4] {
    fn probe(&self, line: u32) {
        self.iter().for_each(|value| value.probe(line));
    }
}

macro_rules! export {
    ($name:ident, $body:expr) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(x: *const u32, out: *mut [f64; 2], len: u32, capacity: u32, thread: u32) -> u32 {
            let body: fn(&[u32], u32) -> u32 = $body;
            body(std::slice::from_raw_parts(x, len as usize), thread);
            let records = RECORDS.take();
            std::slice::from_raw_parts_mut(out, capacity as usize)[..records.len()].copy_from_slice(&records);
            records.len() as u32
        }
    };
}
