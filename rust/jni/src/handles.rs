//! The table of native objects that Java refers to by id.

use std::any::Any;
use std::collections::HashMap;
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use jni::objects::JClass;
use jni::sys::{jint, jlong};
use jni::{EnvUnowned, jni_mangle};
use once_cell::sync::Lazy;

use crate::entry::{Failure, Result, entry};

/// Set when Java closes a handle, which cancels the calls that use it.
#[derive(Clone, Default)]
pub(crate) struct Closed(Arc<AtomicBool>);

impl Closed {
    pub fn is_set(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// A share in an object, which keeps it alive through a close.
pub(crate) struct Handle<T: ?Sized> {
    value: Arc<T>,
    pub closed: Closed,
}

impl<T: ?Sized> Clone for Handle<T> {
    fn clone(&self) -> Self {
        Self {
            value: self.value.clone(),
            closed: self.closed.clone(),
        }
    }
}

impl<T> Deref for Handle<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

type Table = HashMap<jlong, Handle<dyn Any + Send + Sync>>;

static TABLE: Lazy<Mutex<Table>> = Lazy::new(Mutex::default);
static NEXT_ID: AtomicI64 = AtomicI64::new(1);

/// Locks data that no panic can leave half changed.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Adds an object, for a Java `NativeHandle` to own.
pub(crate) fn insert<T: Send + Sync + 'static>(value: T) -> jlong {
    let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
    let handle: Handle<dyn Any + Send + Sync> = Handle {
        value: Arc::new(value),
        closed: Closed::default(),
    };
    lock(&TABLE).insert(id, handle);
    id
}

pub(crate) fn get<T: Send + Sync + 'static>(id: jlong) -> Result<Handle<T>> {
    let Handle { value, closed } = lock(&TABLE).get(&id).ok_or(Failure::Closed)?.clone();
    let value = value.downcast().map_err(|_| Failure::Closed)?;
    Ok(Handle { value, closed })
}

/// Every open object of one type.
pub(crate) fn all<T: Send + Sync + 'static>() -> Vec<Arc<T>> {
    let table = lock(&TABLE);
    let of_type = |handle: &Handle<dyn Any + Send + Sync>| handle.value.clone().downcast().ok();
    table.values().filter_map(of_type).collect()
}

/// Frees what Java never closed.
pub(crate) fn clear() {
    let forgotten = std::mem::take(&mut *lock(&TABLE));
    drop(forgotten);
}

#[jni_mangle("io.lanceindexer.internal.jni.NativeHandle")]
pub fn release<'local>(env: EnvUnowned<'local>, _: JClass<'local>, id: jlong) {
    entry(env, |_| {
        // The object is dropped after the table is unlocked: that can mean deleting files.
        let removed = lock(&TABLE).remove(&id);
        if let Some(handle) = removed {
            handle.closed.0.store(true, Ordering::Relaxed);
        }
        Ok(())
    });
}

#[jni_mangle("io.lanceindexer.internal.jni.NativeHandle")]
pub fn count<'local>(env: EnvUnowned<'local>, _: JClass<'local>) -> jint {
    entry(env, |_| Ok(lock(&TABLE).len() as jint))
}
