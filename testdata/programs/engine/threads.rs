//! Threads that allocate, lock, send and panic.

use std::collections::BTreeMap;
use std::sync::{Mutex, mpsc};

fn main() {
    std::panic::set_hook(Box::new(|_| ()));
    let (words, (sender, receiver)) = (Mutex::new(BTreeMap::new()), mpsc::channel());
    std::thread::scope(|scope| {
        for thread in 0..8u64 {
            let (words, sender) = (&words, sender.clone());
            scope.spawn(move || {
                for n in 0..2000 {
                    *words.lock().unwrap().entry(format!("{:x}", n * thread % 97)).or_insert(0) += n;
                }
                sender.send(std::panic::catch_unwind(|| assert!(thread % 2 == 0)).is_ok()).unwrap();
            });
        }
    });
    println!("{:?} {}", words.lock().unwrap(), receiver.try_iter().filter(|&ok| ok).count());
    std::process::exit(3);
}
