//! The public items of the release's libraries. This compiles as long as a program that was written
//! against them does, and none of it runs.
//!
//! `all_fields!` and `all_variants!` refuse additions, which would break a literal or a `match`.
//! Types that mirror a document may grow, as may the drop reasons and the phases of a flow.

#![allow(dead_code, deprecated, clippy::all, reason = "these signatures can't change")]

fn any<T>() -> T {
    unreachable!("nothing here is called")
}

trait Async<T>: Future<Output = T> + Send {}

impl<F: Future + Send> Async<F::Output> for F {}

macro_rules! constants {
    ($($name:path: $type:ty),* $(,)?) => { $(const _: $type = $name;)* };
}

/// Of a type, a trait or a module. Generics go in square brackets.
macro_rules! functions {
    ($owner:path => $(
        fn $name:ident $([$($generics:tt)*])? ($($argument:ident: $type:ty),*) $(-> $result:ty)?;
    )*) => {
        const _: () = {
            use $owner as owner;
            $(fn $name $(<$($generics)*>)? ($($argument: $type),*) $(-> $result)? {
                owner::$name($($argument),*)
            })*
        };
    };
}

macro_rules! fields {
    ($owner:ty => $($field:tt: $type:ty),* $(,)?) => {
        const _: fn($owner) = |this| { $(let _: *const $type = &raw const this.$field;)* };
    };
}

macro_rules! all_fields {
    ($owner:ty => $($field:tt: $type:ty),* $(,)?) => {
        const _: fn() = || {
            type This = $owner;
            let _ = This { $($field: super::any::<$type>()),* };
        };
    };
}

macro_rules! variants {
    ($owner:ty => $($variant:ident $({ $($field:tt: $type:ty),* })?),* $(,)?) => {
        const _: fn() = || {
            type This = $owner;
            $(let _: This = This::$variant $({ $($field: super::any::<$type>()),* })?;)*
        };
    };
}

macro_rules! all_variants {
    ($owner:ty => $($variant:ident $({ $($field:tt: $type:ty),* })?),* $(,)?) => {
        variants! { $owner => $($variant $({ $($field: $type),* })?),* }
        const _: fn($owner) = |this| {
            type This = $owner;
            match this { $(This::$variant $({ $($field: _),* })? => {})* }
        };
    };
}

macro_rules! implement {
    ([$($traits:tt)*] $($type:ty),* $(,)?) => {
        const _: () = {
            const fn holds<T: $($traits)*>() {}
            $(holds::<$type>();)*
        };
    };
}

mod api;
mod ffi;
mod forward;
mod program;
mod slice;
mod sync;
mod worker;
