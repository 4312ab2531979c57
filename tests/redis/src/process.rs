use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;

/// A child process with line-based standard input and output. Dropping it kills the process.
pub struct Process(Mutex<Child>);

impl Process {
    /// Starts `command`, and passes each line that it prints to `on_line` on another thread.
    pub fn start(command: &mut Command, on_line: impl FnMut(String) + Send + 'static) -> Self {
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = child.unwrap_or_else(|error| {
            panic!("cannot start {:?}: {error}", command.get_program());
        });
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        std::thread::spawn(move || lines.map_while(Result::ok).for_each(on_line));
        Self(Mutex::new(child))
    }

    /// Writes `line` to the child's standard input. Does nothing if the child has exited.
    pub fn send_line(&self, line: &str) {
        if let Some(input) = &mut self.0.lock().unwrap().stdin {
            let _ = input.write_all(format!("{line}\n").as_bytes());
        }
    }

    /// Sends a signal by name, such as `STOP`.
    pub fn send_signal(&self, name: &str) {
        let command = format!("kill -{name} {}", self.0.lock().unwrap().id());
        let status = Command::new("sh").args(["-c", &command]).status().unwrap();
        assert!(status.success(), "`{command}` failed");
    }

    /// Closes the child's standard input, and waits for it to exit. Returns true if it succeeded.
    pub fn wait_for_exit(&self) -> bool {
        self.0.lock().unwrap().wait().unwrap().success()
    }

    /// Kills the child with `SIGKILL`, and waits for it to exit.
    pub fn kill(&self) {
        if let Ok(mut child) = self.0.lock() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
