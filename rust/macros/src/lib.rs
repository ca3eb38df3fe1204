//! Async methods for the core's own traits, which compile several times faster than `async_trait`'s.
//!
//! That macro gives each method `where` clauses on its lifetimes. Under any such clause, rustc does not
//! share what it has proved with other functions, so each method proved anew that Lance's and
//! DataFusion's types are `Send`. One lifetime for all arguments needs no clause.

use proc_macro::TokenStream;
use quote::ToTokens;
use syn::visit_mut::{self, VisitMut};
use syn::{
    Block, ImplItemFn, Item, Lifetime, Receiver, ReturnType, Signature, TraitItemFn, Type,
    TypeReference, parse_macro_input, parse_quote,
};

/// Has each `async fn` of a trait or an `impl` return a boxed future that is `Send`.
#[proc_macro_attribute]
pub fn boxed_async(_: TokenStream, item: TokenStream) -> TokenStream {
    let mut item = parse_macro_input!(item as Item);
    Methods.visit_item_mut(&mut item);
    item.into_token_stream().into()
}

struct Methods;

impl VisitMut for Methods {
    fn visit_trait_item_fn_mut(&mut self, method: &mut TraitItemFn) {
        box_future(&mut method.sig, method.default.as_mut());
    }

    fn visit_impl_item_fn_mut(&mut self, method: &mut ImplItemFn) {
        box_future(&mut method.sig, Some(&mut method.block));
    }
}

fn box_future(signature: &mut Signature, body: Option<&mut Block>) {
    if signature.asyncness.take().is_none() {
        return;
    }
    signature.generics.params.insert(0, parse_quote!('call));
    for input in &mut signature.inputs {
        ElidedLifetimes.visit_fn_arg_mut(input);
    }
    let output: Type = match &signature.output {
        ReturnType::Default => parse_quote!(()),
        ReturnType::Type(_, output) => (**output).clone(),
    };
    signature.output = parse_quote!(-> ::futures::future::BoxFuture<'call, #output>);
    if let Some(body) = body {
        let statements = &body.stmts;
        // The first `return` tells the compiler the block's type, which `?` and coercions need.
        *body = parse_quote!({
            Box::pin(async move {
                if let Some(output) = None::<#output> {
                    return output;
                }
                #(#statements)*
            })
        });
    }
}

struct ElidedLifetimes;

impl VisitMut for ElidedLifetimes {
    fn visit_receiver_mut(&mut self, receiver: &mut Receiver) {
        if let Some((_, lifetime)) = &mut receiver.reference {
            lifetime.get_or_insert(parse_quote!('call));
        }
    }

    fn visit_type_reference_mut(&mut self, reference: &mut TypeReference) {
        reference.lifetime.get_or_insert(parse_quote!('call));
        visit_mut::visit_type_reference_mut(self, reference);
    }

    fn visit_lifetime_mut(&mut self, lifetime: &mut Lifetime) {
        if lifetime.ident == "_" {
            *lifetime = parse_quote!('call);
        }
    }
}
