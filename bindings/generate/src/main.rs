//! Runs cbindgen and wasm-bindgen. As libraries they compile faster than their command-line
//! programs, and `Cargo.lock` pins their versions.

use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["header", header_path] => generate_header(header_path),
        ["javascript", module_path, output_directory] => {
            generate_javascript(module_path, output_directory)
        }
        _ => Err("usage: ftrs-generate header PATH | javascript MODULE OUTPUT_DIRECTORY".into()),
    }
}

fn generate_header(header_path: &str) -> Result<(), Box<dyn Error>> {
    let crate_directory = concat!(env!("CARGO_MANIFEST_DIR"), "/../c");
    cbindgen::Builder::new()
        .with_config(cbindgen::Config::from_file(format!("{crate_directory}/cbindgen.toml"))?)
        .with_src(format!("{crate_directory}/src/lib.rs"))
        .generate()?
        .write_to_file(header_path);
    Ok(())
}

fn generate_javascript(module_path: &str, output_directory: &str) -> Result<(), Box<dyn Error>> {
    wasm_bindgen_cli_support::Bindgen::new()
        .input_path(module_path)
        .out_name("ftrs")
        .web(true)?
        .typescript(true)
        .omit_default_module_path(false)
        .remove_name_section(true)
        .remove_producers_section(true)
        .generate(output_directory)?;
    Ok(())
}
