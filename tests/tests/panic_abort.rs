//! Keys that read task-locals, in a program that cannot catch a panic.

#[path = "support/fixture_package.rs"]
mod fixture_package;

#[test]
fn function_with_computed_key_is_inline_unless_inline_is_false() {
    let sources = ["fixtures/task_local_keys.rs".into()];
    let output = fixture_package::create_cargo_command("panic-abort", &sources, "run")
        .env("CARGO_PROFILE_DEV_PANIC", "abort")
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(
        String::from_utf8_lossy(&output.stdout).lines().collect::<Vec<_>>(),
        ["arguments: inline = false", "propagated: inline = false", "task-local: inline = true"]
    );
}
