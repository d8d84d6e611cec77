//! Socket filters, in classic BPF, by which the kernel keeps others' routes to itself. A full table
//! on the management link then neither wakes us nor overruns the socket.

use nix::libc::{
    BPF_ABS, BPF_B, BPF_H, BPF_IMM, BPF_IND, BPF_JA, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_K, BPF_LD,
    BPF_LDX, BPF_MISC, BPF_RET, BPF_TAX, BPF_W, RTA_OIF, RTM_DELROUTE, RTM_NEWROUTE, RTN_UNICAST,
    SKF_AD_NLATTR, SKF_AD_OFF,
};
use rtnetlink::packet_core::NLM_F_REPLACE;
use socket2::SockFilter;

use self::{Instruction::*, Target::*};
use super::ANNOUNCEMENT;

// Offsets into `nlmsghdr` and the `rtmsg` after it. BPF loads big-endian, and netlink is native.
const TYPE: Instruction = Load(BPF_LD | BPF_H | BPF_ABS, 4);
const FLAGS: Instruction = Load(BPF_LD | BPF_H | BPF_ABS, 6);
const PROTOCOL: Instruction = Load(BPF_LD | BPF_B | BPF_ABS, 21);
const KIND: Instruction = Load(BPF_LD | BPF_B | BPF_ABS, 23);
const ATTRIBUTES_AT: u32 = 28;

#[derive(Clone, Copy)]
enum Target {
    Next,
    Skip(u8),
    Pass,
    Drop,
}

#[derive(Clone, Copy)]
enum Instruction {
    Load(u32, u32),
    /// Then, and else.
    IfEqual(u32, Target, Target),
    IfSet(u32, Target, Target),
}

#[derive(Clone)]
pub(crate) struct Filter {
    program: Vec<Instruction>,
    /// What reaches the program's end is dropped, unless it last loaded one of these. They come
    /// after the verdicts, since a jump is too short to cross hundreds.
    passed: Vec<u32>,
}

impl Filter {
    /// Everything but announcements, and plain routes out of one other interface.
    pub(crate) fn routes_out_of(interfaces: impl Iterator<Item = u32>) -> Self {
        let program = vec![
            TYPE,
            IfEqual(RTM_NEWROUTE.to_be().into(), Skip(1), Next),
            IfEqual(RTM_DELROUTE.to_be().into(), Next, Pass),
            PROTOCOL,
            IfEqual(ANNOUNCEMENT.into(), Drop, Next),
            KIND,
            IfEqual(RTN_UNICAST.into(), Next, Pass),
            // The route that it replaces may be one of ours, and goes without a word.
            FLAGS,
            IfSet(NLM_F_REPLACE.to_be().into(), Pass, Next),
            // Linux finds the attribute of type X from offset A on, or gives 0.
            Load(BPF_LD | BPF_IMM, ATTRIBUTES_AT),
            Load(BPF_LDX | BPF_IMM, RTA_OIF.into()),
            Load(BPF_LD | BPF_W | BPF_ABS, (SKF_AD_OFF + SKF_AD_NLATTR).cast_unsigned()),
            IfEqual(0, Pass, Next),
            Load(BPF_MISC | BPF_TAX, 0),
            Load(BPF_LD | BPF_W | BPF_IND, 4),
        ];
        Self { program, passed: interfaces.map(u32::to_be).collect() }
    }

    /// Announcements that are deleted, and others' routes that replace any.
    pub(crate) fn lost_announcements() -> Self {
        let program = vec![
            TYPE,
            IfEqual(RTM_DELROUTE.to_be().into(), Next, Skip(2)),
            PROTOCOL,
            IfEqual(ANNOUNCEMENT.into(), Pass, Drop),
            FLAGS,
            IfSet(NLM_F_REPLACE.to_be().into(), Pass, Drop),
        ];
        Self { program, passed: vec![] }
    }

    pub(super) fn compile(&self) -> Vec<SockFilter> {
        let encode = |code: u32, [then, otherwise]: [u8; 2], operand| {
            SockFilter::new(code.try_into().expect("an opcode"), then, otherwise, operand)
        };
        let instructions =
            self.program.iter().zip((0..self.program.len()).rev()).map(|(&instruction, left)| {
                let left = u8::try_from(left).expect("a short program");
                let jumps = |targets: [Target; 2]| {
                    targets.map(|target| match target {
                        Next => 0,
                        Skip(count) => count,
                        Drop => left + 1,
                        Pass => left + 2,
                    })
                };
                match instruction {
                    Load(code, operand) => encode(code, [0; 2], operand),
                    IfEqual(k, yes, no) => encode(BPF_JMP | BPF_JEQ | BPF_K, jumps([yes, no]), k),
                    IfSet(k, yes, no) => encode(BPF_JMP | BPF_JSET | BPF_K, jumps([yes, no]), k),
                }
            });
        let [drop, pass] = [0, u32::MAX].map(|len| move || encode(BPF_RET | BPF_K, [0; 2], len));
        let verdicts = [encode(BPF_JMP | BPF_JA, [0; 2], 2), drop(), pass()];
        let passed = self.passed.iter();
        let passed = passed.flat_map(|&k| [encode(BPF_JMP | BPF_JEQ | BPF_K, [0, 1], k), pass()]);
        instructions.chain(verdicts).chain(passed).chain([drop()]).collect()
    }
}
