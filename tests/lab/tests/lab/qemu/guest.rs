//! A virtual machine that runs a script on this machine's own files.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, Instant},
};

use tenbin_lab::{Folder, Lab, PATIENCE, Process, output_of, unpacked};

/// Mounts the host's files read-only, and the test's folder for writing.
const INIT: &str = r#"#!/busybox sh
for module in /modules/*; do /busybox insmod $module; done
mount9p() { /busybox mount -t 9p -o trans=virtio,msize=262144,$3 $1 $2; }
mount9p root /host ro,cache=loose
/busybox mount -t devtmpfs none /host/dev
/busybox mount -t proc none /host/proc
/busybox mount -t sysfs none /host/sys
/busybox mount -t tmpfs none /host/run
/busybox mkdir /host/run/test
mount9p test /host/run/test rw
exec /busybox chroot /host /bin/sh -e /run/test/script
"#;

pub(super) struct Guest {
    pub(super) process: Process,
    pub(super) folder: Folder,
}

/// The unpacked kernel's version, once its modules have been indexed.
fn kernel_version() -> &'static str {
    static VERSION: std::sync::LazyLock<String> = std::sync::LazyLock::new(|| {
        let versions = fs::read_dir(unpacked("lib/modules")).unwrap();
        let version = versions.map(|entry| entry.unwrap().file_name()).max().unwrap();
        output_of(Command::new("depmod").arg("--basedir").arg(unpacked("")).arg(&version));
        version.into_string().unwrap()
    });
    &VERSION
}

fn write_program(path: &Path, text: &str) {
    fs::write(path, text).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

fn initial_ram_disk(folder: &Path) -> PathBuf {
    let root = folder.join("initrd");
    ["host", "modules"].iter().for_each(|name| fs::create_dir_all(root.join(name)).unwrap());
    fs::copy("/bin/busybox", root.join("busybox")).unwrap();
    write_program(&root.join("init"), INIT);

    let mut modprobe = Command::new("modprobe");
    modprobe.arg("--dirname").arg(unpacked("")).args(["--set-version", kernel_version()]);
    let order =
        output_of(modprobe.args(["--show-depends", "--all", "virtio_pci", "9pnet_virtio", "9p"]));
    let mut modules: Vec<_> = vec![];
    for module in order.lines().filter_map(|line| line.strip_prefix("insmod ")).map(str::trim) {
        if !modules.contains(&module) {
            fs::copy(module, root.join(format!("modules/{:02}", modules.len()))).unwrap();
            modules.push(module);
        }
    }
    output_of(
        Command::new("sh")
            .args(["-c", "find . | cpio -o -H newc > ../initrd.cpio"])
            .current_dir(&root),
    );
    folder.join("initrd.cpio")
}

impl Guest {
    /// Runs `script` in `folder`, with a NIC on the chassis's link, and waits for it to say "done".
    pub(super) fn boot(lab: &Lab, folder: Folder, machine: &[&str], script: &str) -> Self {
        let path = folder.path();
        let modules = unpacked("").canonicalize().unwrap();
        write_program(
            &path.join("modprobe"),
            &format!("#!/bin/sh\nexec /sbin/modprobe -d '{}' \"$@\"\n", modules.display()),
        );
        let prelude = "cd /run/test; export PATH=/run/test:/usr/sbin:/usr/bin:/sbin:/bin
            sysctl -qw kernel.modprobe=/run/test/modprobe net.ipv6.conf.default.accept_dad=0; ip link set lo up";
        fs::write(
            path.join("script"),
            format!("{prelude}\n{script}\necho guest: done; sleep 600\n"),
        )
        .unwrap();
        // QEMU's vmxnet3 would garble what comes by a tap's second queue.
        let has_queues = machine.iter().any(|argument| argument.contains("mq=on"));
        let (kind, queues) = if has_queues { ("multi_queue", ",queues=2") } else { ("", "") };
        lab.router.sh(&format!(
            "ip tuntap add guest mode tap {kind}; ip link set guest up mtu 9000 master lan"
        ));

        let share = |tag: &str, path: &Path, extra: &str| {
            format!(
                "local,mount_tag={tag},path={},security_model=none,multidevs=remap{extra}",
                path.display()
            )
        };
        let mut qemu = lab.router.command("qemu-system-x86_64");
        qemu.args([
            "-M",
            "q35",
            "-cpu",
            "max",
            "-m",
            "1536",
            "-nodefaults",
            "-no-reboot",
            "-display",
            "none",
        ]);
        qemu.args([
            "-serial",
            "stdio",
            "-netdev",
            &format!("tap,id=lan,ifname=guest,script=no,downscript=no{queues}"),
        ])
        .args(machine);
        qemu.args([
            "-virtfs",
            &share("root", Path::new("/"), ",readonly=on"),
            "-virtfs",
            &share("test", path, ""),
        ]);
        qemu.arg("-kernel").arg(unpacked(&format!("boot/vmlinuz-{}", kernel_version())));
        qemu.arg("-initrd").arg(initial_ram_disk(path));
        qemu.args(["-append", "console=ttyS0 quiet panic=-1 intel_iommu=on mitigations=off"]);

        let mut guest =
            Self { process: Process::start(&mut qemu, &path.join("console.log")), folder };
        guest.wait_for("guest: done");
        guest
    }

    pub(super) fn wait_for(&mut self, text: &str) {
        // Emulation is slow.
        let deadline = Instant::now() + 5 * PATIENCE;
        while !self.process.log().contains(text) {
            assert!(Instant::now() < deadline, "gave up waiting for {text:?}");
            assert_eq!(self.process.exit_status(), None, "the guest ended before {text:?}");
            std::thread::sleep(Duration::from_millis(100));
        }
    }
}
