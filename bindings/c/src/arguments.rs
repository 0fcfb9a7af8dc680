//! Converts C pointers to references. Rejects the invalid ones that can be detected.

use std::mem::MaybeUninit;

use ftrs::{Error, Result};

/// Fails if the pointer argument `name` is NULL.
pub fn require_pointer<T>(pointer: Option<T>, name: &str) -> Result<T> {
    pointer.ok_or_else(|| Error::Option(format!("{name} is NULL")))
}

/// Returns `pointer`, or a dangling pointer if `length` is 0, for constructing a slice.
fn validate_array<T>(pointer: *mut T, length: usize, name: &str) -> Result<*mut T> {
    if length == 0 {
        Ok(std::ptr::dangling_mut())
    } else if length > isize::MAX as usize / size_of::<T>() {
        Err(Error::Option(format!("the length of {name} is negative or too large: {length}")))
    } else {
        require_pointer((!pointer.is_null()).then_some(pointer), name)
    }
}

/// # Safety
/// `pointer` is NULL, or points to `length` elements that do not change during `'a`.
pub unsafe fn borrow_input<'a, T>(pointer: *const T, length: usize, name: &str) -> Result<&'a [T]> {
    let pointer = validate_array(pointer.cast_mut(), length, name)?;
    // SAFETY: the pointer is not NULL, and the caller guarantees its length and lifetime.
    Ok(unsafe { std::slice::from_raw_parts(pointer, length) })
}

/// # Safety
/// `pointer` is NULL, or points to space for `length` elements that is exclusive during `'a`.
pub unsafe fn borrow_output<'a, T>(
    pointer: *mut T,
    length: usize,
    name: &str,
) -> Result<&'a mut [MaybeUninit<T>]> {
    let pointer = validate_array(pointer, length, name)?;
    // SAFETY: the pointer is not NULL, and the caller guarantees its length and lifetime.
    Ok(unsafe { std::slice::from_raw_parts_mut(pointer.cast(), length) })
}
