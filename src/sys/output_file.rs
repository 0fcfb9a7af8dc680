//! Atomic file replacement: the old file stays intact until the new one is complete.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use crate::error::{IoContext, Result};
use crate::sys::parallel::check_interrupt;

/// Bytes between requests to start writeback.
const WRITEBACK_INTERVAL: u64 = 8 << 20;

/// A file being written. If it is dropped without a commit, the target is unchanged.
pub struct OutputFile {
    name: String,
    file: File,
    /// `None` for a pipe, a device or a file that is written in place.
    pending: Option<PendingFile>,
    written_bytes: u64,
    flushed_bytes: u64,
}

/// Returns the end of a chain of symbolic links, which need not exist.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    while let Ok(next) = fs::read_link(&path) {
        path = path.parent().unwrap_or(&path).join(next);
    }
    Ok(path)
}

/// Whether this process has the file open for writing, as it has a Python temporary file. Such a
/// file is written in place, because the open descriptor would not see a replacement.
#[cfg(unix)]
pub fn is_held_open(file: &fs::Metadata) -> bool {
    use std::os::unix::fs::MetadataExt;
    // macOS reports one device for all descriptors, so ctime is compared instead.
    let identify = |file: &fs::Metadata| (file.ino(), file.ctime(), file.ctime_nsec());
    fs::read_dir("/dev/fd").into_iter().flatten().flatten().any(|descriptor| {
        fs::metadata(descriptor.path()).is_ok_and(|open| identify(&open) == identify(file))
            && descriptor.metadata().is_ok_and(|mode| !mode.permissions().readonly())
    })
}

/// On other systems, renaming over an open file fails; see [`move_to_target`].
#[cfg(not(unix))]
pub fn is_held_open(_: &fs::Metadata) -> bool {
    false
}

/// The temporary file that replaces `target` on commit.
struct PendingFile {
    /// `None` for an anonymous file, which disappears even if the process is killed.
    temporary: Option<TempPath>,
    target: PathBuf,
}

/// Calls `create` with an unused hidden path in the directory of `target`.
fn create_hidden<T>(
    target: &Path,
    create: impl FnMut(&Path) -> io::Result<T>,
) -> io::Result<(T, TempPath)> {
    let directory = target.parent().unwrap_or(target);
    Ok(tempfile::Builder::new().prefix(".ftrs-").make_in(directory, create)?.into_parts())
}

/// Creates an anonymous file in the directory of `target`, if it can be linked later.
#[cfg(target_os = "linux")]
fn create_anonymous(target: &Path) -> Option<File> {
    use rustix::fs::{Mode, OFlags};
    let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
    let file = rustix::fs::open(target.parent()?, flags, Mode::from(0o666)).ok()?;
    Path::new("/proc/self/fd").exists().then(|| file.into())
}

#[cfg(not(target_os = "linux"))]
fn create_anonymous(_: &Path) -> Option<File> {
    None
}

/// Whether `error` can mean that the file system lacks the operation, as S3 and SMB mounts may.
fn is_unsupported(error: &io::Error) -> bool {
    use io::ErrorKind::{InvalidInput, PermissionDenied, Unsupported};
    matches!(error.kind(), Unsupported | InvalidInput | PermissionDenied)
}

fn ignore_unsupported(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if is_unsupported(&error) { Ok(()) } else { Err(error) })
}

fn open_output(path: &Path) -> io::Result<(File, Option<PendingFile>)> {
    // This also rejects a directory, a read-only file and a cycle of links.
    let old = match File::options().write(true).open(path) {
        Ok(old) if !old.metadata()?.is_file() => return Ok((old, None)),
        Ok(old) => Some(old.metadata()?),
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        Err(error) => return Err(error),
    };
    if old.as_ref().is_some_and(is_held_open) {
        return Ok((File::create(path)?, None));
    }
    let target = follow_links(path)?;
    let (file, temporary) = match create_anonymous(&target) {
        Some(file) => (file, None),
        None => {
            let (file, temporary) = create_hidden(&target, |path| File::create_new(path))?;
            (file, Some(temporary))
        }
    };
    if let Some(old) = old {
        ignore_unsupported(file.set_permissions(old.permissions()))?;
    }
    Ok((file, Some(PendingFile { temporary, target })))
}

/// Moves `source` to `target` with `rename`, or by copying if the file system rejects that.
///
/// A copy is not atomic, so it is made only if `target` has no contents to lose. Windows reports
/// a target that is open with the same error as a file system that cannot rename.
fn move_to_target(
    source: &Path,
    target: &Path,
    rename: impl FnOnce(&Path, &Path) -> io::Result<()>,
) -> io::Result<()> {
    let rename_error = match rename(source, target) {
        Err(error) if is_unsupported(&error) => error,
        result => return result,
    };
    let target_existed = target.try_exists()?;
    if target_existed && target.metadata()?.len() > 0 {
        let message = format!(
            "{rename_error}. The existing file is unchanged. It may be open in another program, or \
             on a file system that cannot rename; close it, delete it or choose another path"
        );
        return Err(io::Error::new(rename_error.kind(), message));
    }
    let mut copy = File::options().write(true).create_new(!target_existed).open(target)?;
    let copied = File::open(source).and_then(|mut source| io::copy(&mut source, &mut copy));
    copied.and_then(|_| ignore_unsupported(copy.sync_all())).inspect_err(|_| {
        let _ = if target_existed { copy.set_len(0) } else { fs::remove_file(target) };
    })
}

impl PendingFile {
    /// Replaces the target with `file`.
    fn publish(self, file: File) -> io::Result<()> {
        let temporary = match self.temporary {
            Some(temporary) => temporary,
            #[cfg(target_os = "linux")]
            None => {
                use rustix::fs::{AtFlags, CWD, linkat};
                let old = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&file));
                let link = |new: &Path| Ok(linkat(CWD, &old, CWD, new, AtFlags::SYMLINK_FOLLOW)?);
                create_hidden(&self.target, link)?.1
            }
            #[cfg(not(target_os = "linux"))]
            None => unreachable!("only Linux creates anonymous files"),
        };
        drop(file);
        // Dropping `temporary` deletes it, unless it was renamed.
        move_to_target(&temporary, &self.target, |source, target| fs::rename(source, target))
    }
}

impl OutputFile {
    /// Starts a file that replaces `path` on commit.
    pub fn create(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let (file, pending) =
            open_output(path).with_context(|| format!("{name} cannot be opened for saving!"))?;
        Ok(Self { name, file, pending, written_bytes: 0, flushed_bytes: 0 })
    }

    /// Appends `bytes`.
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        // Only a hint: allocating blocks in one call is faster than page by page.
        #[cfg(target_os = "linux")]
        if bytes.len() >= 1 << 18 && self.pending.is_some() {
            let (flags, len) = (rustix::fs::FallocateFlags::KEEP_SIZE, bytes.len() as u64);
            let _ = rustix::fs::fallocate(&self.file, flags, self.written_bytes, len);
        }
        self.file.write_all(bytes).with_context(|| format!("cannot write {}", self.name))?;
        self.written_bytes += bytes.len() as u64;
        if self.written_bytes - self.flushed_bytes >= WRITEBACK_INTERVAL {
            // Only a hint: writeback overlaps with serialization, which shortens the final sync.
            #[cfg(target_os = "linux")]
            let _ = rustix::fs::fadvise(
                &self.file,
                self.flushed_bytes,
                None,
                rustix::fs::Advice::DontNeed,
            );
            self.flushed_bytes = self.written_bytes;
            check_interrupt()?;
        }
        Ok(())
    }

    /// Syncs the file and replaces the target with it.
    pub fn commit(self) -> Result<()> {
        let Self { name, file, pending, .. } = self;
        let Some(pending) = pending else { return Ok(()) };
        ignore_unsupported(file.sync_all()).with_context(|| format!("cannot write {name}"))?;
        check_interrupt()?;
        pending.publish(file).with_context(|| format!("cannot replace {name}"))
    }
}

#[cfg(test)]
mod tests {
    use io::ErrorKind::{InvalidInput, PermissionDenied, StorageFull, Unsupported};

    use super::*;

    /// Moves a file that contains "new" while renaming fails with `kind`. Returns whether that
    /// succeeded, and the contents of the target.
    fn move_without_rename(old: Option<&str>, kind: io::ErrorKind) -> (bool, Option<String>) {
        let directory = tempfile::tempdir().unwrap();
        let [source, target] = ["source", "target"].map(|name| directory.path().join(name));
        fs::write(&source, "new").unwrap();
        old.inspect(|contents| fs::write(&target, contents).unwrap());
        let result = move_to_target(&source, &target, |_, _| Err(kind.into()));
        (result.is_ok(), fs::read_to_string(&target).ok())
    }

    #[test]
    fn failed_rename_never_changes_an_existing_file() {
        for kind in [PermissionDenied, Unsupported, InvalidInput, StorageFull] {
            assert_eq!(move_without_rename(Some("old"), kind), (false, Some("old".into())));
        }
    }

    #[test]
    fn missing_or_empty_target_is_copied_if_rename_is_unsupported() {
        for old in [None, Some("")] {
            assert_eq!(move_without_rename(old, Unsupported), (true, Some("new".into())));
        }
        assert_eq!(move_without_rename(None, StorageFull), (false, None));
    }

    #[test]
    fn failed_copy_leaves_no_target() {
        let directory = tempfile::tempdir().unwrap();
        let [source, target] = ["missing", "target"].map(|name| directory.path().join(name));
        assert!(move_to_target(&source, &target, |_, _| Err(Unsupported.into())).is_err());
        assert!(!target.exists());
    }
}
