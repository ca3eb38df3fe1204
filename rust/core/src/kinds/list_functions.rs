//! Lets a label-list index serve a list whose items have any name.
//!
//! DataFusion's functions take lists of items named `item`. Parquet and Spark name them `element`.
//! The planner then casts the column, and Lance looks for no index behind a cast.

use arrow::datatypes::{DataType, Schema};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result as Planned};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};
use lance::Dataset;

use crate::base::error::Result;

const SERVED: [&str; 3] = ["array_has", "array_has_any", "array_has_all"];

/// One of those, under its own name, that takes its arguments as they are.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Uncast {
    function: ScalarUDF,
    signature: Signature,
}

impl ScalarUDFImpl for Uncast {
    fn name(&self) -> &str {
        self.function.name()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Planned<DataType> {
        Ok(DataType::Boolean)
    }

    fn invoke_with_args(&self, arguments: ScalarFunctionArgs) -> Planned<ColumnarValue> {
        self.function.invoke_with_args(arguments)
    }
}

/// A simplified filter without the casts that only rename a list's items.
pub(super) fn without_renaming(dataset: &Dataset, filter: Expr) -> Result<Expr> {
    let rewritten = filter.transform_up(|expr| {
        if let Expr::ScalarFunction(call) = &expr
            && SERVED.contains(&call.name())
            && let [Expr::Cast(cast), wanted] = call.args.as_slice()
            && let schema = DFSchema::try_from(Schema::from(dataset.schema()))?
            && (cast.expr.get_type(&schema)?).equals_datatype(cast.field.data_type())
        {
            let uncast = ScalarUDF::new_from_impl(Uncast {
                function: ScalarUDF::clone(&call.func),
                signature: Signature::any(2, Volatility::Immutable),
            });
            let arguments = vec![Expr::clone(&cast.expr), wanted.clone()];
            return Ok(Transformed::yes(uncast.call(arguments)));
        }
        Ok(Transformed::no(expr))
    });
    Ok(rewritten.map_err(lance::Error::from)?.data)
}
