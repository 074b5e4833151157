//! Writes long lines to the log, stdout and stderr.

use guests::*;

guest! {
    fn send(&self, _: &Outbound) -> Result<Delivery> {
        let line = "flood ".repeat(1000);
        for _ in 0..2000 {
            log::error(&line);
            println!("{line}");
            eprintln!("{line}");
        }
        Err(Error::failed("done"))
    }
}
