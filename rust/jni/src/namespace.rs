//! The calls behind a Java `Namespace`.

use jni::objects::{JClass, JString};
use jni::sys::jlong;
use jni::{EnvUnowned, jni_mangle};
use lance_indexer::{Namespace, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::entry::{entry, from_json};
use crate::{handles, runtime};

/// Each takes the id of a namespace or a table.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Call {
    ListNamespaces(Vec<String>),
    ListTables(Vec<String>),
    CheckNamespace(Vec<String>),
    CreateNamespace(Vec<String>),
    DropNamespace(Vec<String>),
    DropTable(Vec<String>),
    Locate(Vec<String>),
}

impl Call {
    async fn answer(self, namespace: &Namespace) -> Result<Value> {
        let done = |()| json!({});
        Ok(match self {
            Self::ListNamespaces(id) => json!({ "names": namespace.list_namespaces(&id).await? }),
            Self::ListTables(id) => json!({ "names": namespace.list_tables(&id).await? }),
            Self::CheckNamespace(id) => namespace.check_namespace(&id).await.map(done)?,
            Self::CreateNamespace(id) => namespace.create_namespace(&id).await.map(done)?,
            Self::DropNamespace(id) => namespace.drop_namespace(&id).await.map(done)?,
            Self::DropTable(id) => namespace.drop_table(&id).await.map(done)?,
            Self::Locate(id) => json!(namespace.locate(&id).await?),
        })
    }
}

/// While it is open, the log is cleared of its credentials.
#[jni_mangle("io.lanceindexer.internal.jni.Native")]
pub fn open_namespace<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    namespace: JString<'local>,
) -> jlong {
    entry(env, |env| {
        let namespace: Namespace = from_json(env, &namespace)?;
        Ok(handles::insert(namespace))
    })
}

#[jni_mangle("io.lanceindexer.internal.jni.Native")]
pub fn call_namespace<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    namespace: jlong,
    call: JString<'local>,
) -> JString<'local> {
    entry(env, |env| {
        let namespace = handles::get::<Namespace>(namespace)?;
        let call: Call = from_json(env, &call)?;
        let answer = runtime::run(env, &[], async move || call.answer(&namespace).await)?;
        Ok(env.new_string(answer.to_string())?)
    })
}
