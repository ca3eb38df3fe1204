//! What happens when a class loader takes up the library, and when it lets go.

use std::ffi::c_void;
use std::sync::atomic::Ordering;

use jni::objects::JClass;
use jni::sys::jint;
use jni::{EnvUnowned, jni_mangle};

use crate::entry::{entry, unsigned};
use crate::{handles, logging, runtime};

#[jni_mangle("io.lanceindexer.internal.jni.NativeLibrary")]
pub fn start<'local>(env: EnvUnowned<'local>, _: JClass<'local>, log_level: jint, cores: jint) {
    give_lance_cores(cores.max(1));
    #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
    crate::allocator::reuse_large_buffers();
    runtime::THREADS.store(cores.max(1) as usize, Ordering::Relaxed);
    entry(env, |_| {
        logging::start(unsigned(log_level, "the log level")?);
        Ok(())
    });
}

/// By itself Lance takes all of the machine's cores but two: too many for one of several executors,
/// and one thread on a small machine.
fn give_lance_cores(cores: jint) {
    const THREADS: &str = "LANCE_CPU_THREADS";
    let unset = |name| std::env::var_os(name).is_none();
    if unset(THREADS) && unset("LANCE_IO_CORE_RESERVATION") {
        // SAFETY: Lance has no other way to take the setting. No thread of this library runs yet,
        // and the JVM reads its own copy of the environment. Other native code can still race with
        // this, but libc frees the old array only if something has added a variable before.
        unsafe { std::env::set_var(THREADS, cores.to_string()) };
    }
}

/// The JVM calls this after it has collected the class loader, so no call is running.
#[unsafe(export_name = "JNI_OnUnload")]
extern "system" fn unload(_vm: *mut c_void, _reserved: *mut c_void) {
    let _ = std::panic::catch_unwind(|| {
        if let Ok(runtime) = runtime::handle() {
            let _context = runtime.enter();
            handles::clear();
        }
        runtime::shut_down();
    });
}
