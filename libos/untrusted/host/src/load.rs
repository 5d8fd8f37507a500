//! The pages that an enclave is built from, whichever back end builds it.

use std::borrow::Cow;
use std::fs::File;
use std::io;
use std::path::Path;

use memmap2::{Mmap, MmapOptions};
use object::LittleEndian as LE;
use object::elf::{FileHeader64, PT_LOAD};
use object::read::elf::{FileHeader, ProgramHeader};
use occlum_abi::layout::{self, per_cpu};
use occlum_abi::sgx::{Rights, secinfo};
use occlum_abi::{Config, PAGE, inspector};
use sgx_isa::{Attributes, AttributesFlags, Miscselect, Tcs};

/// The bytes of an enclave image. It is mapped, since reading it would take a sixth of a short run.
pub struct ImageFile(Mmap);

impl ImageFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        // SAFETY: it is installed beside the host's own program, and like that is replaced, never changed in place.
        unsafe { MmapOptions::new().populate().map(&File::open(path)?) }.map(Self)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }
}

/// An enclave before it is built: the fields of its `SECS`, and its pages in the order in which they are added.
pub struct Blueprint<'a> {
    pub size: u64,
    pub ssa_frame_pages: u32,
    pub attributes: Attributes,
    pub miscselect: Miscselect,
    /// Whether the enclave adds pages as it runs, which takes SGX2.
    pub dynamic_pages: bool,
    pub pages: Vec<Pages<'a>>,
}

impl<'a> Blueprint<'a> {
    /// Lays out the enclave image in `elf` with `config`.
    pub fn new(elf: &'a [u8], config: &Config) -> io::Result<Self> {
        let mut flags = AttributesFlags::MODE64BIT;
        flags.set(AttributesFlags::DEBUG, config.debuggable);
        let dynamic_pages = config.pool.is_none();
        Ok(Self {
            size: config.pool.map_or(layout::ENCLAVE_SIZE, |pool| pool.enclave_size()),
            ssa_frame_pages: 1,
            attributes: Attributes { flags, xfrm: config.xfrm() },
            miscselect: if dynamic_pages { Miscselect::EXINFO } else { Miscselect::empty() },
            dynamic_pages,
            pages: initial_pages(elf, config)?,
        })
    }
}

/// Consecutive pages, with their contents at the start and zeros after that.
pub struct Pages<'a> {
    pub offset: u64,
    pub size: u64,
    pub contents: Cow<'a, [u8]>,
    pub kind: PageKind,
    /// Whether the contents are measured. If not, the host can choose them.
    pub measured: bool,
}

impl Pages<'_> {
    /// `SECINFO.FLAGS`, as `EADD` takes them.
    pub fn secinfo_flags(&self) -> u64 {
        match self.kind {
            PageKind::Regular(rights) => secinfo::TYPE_REGULAR | rights.bits(),
            PageKind::Tcs => secinfo::TYPE_TCS,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PageKind {
    Regular(Rights),
    Tcs,
}

fn invalid(problem: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, problem)
}

fn writable(offset: u64, size: u64) -> Pages<'static> {
    Pages { offset, size, contents: Cow::Borrowed(&[]), kind: PageKind::Regular(Rights::READ_WRITE), measured: true }
}

/// For the virtual CPU whose pages start at `cpu`.
fn tcs(cpu: u64, ssa_frames: u32, entry: u64) -> Pages<'static> {
    let tcs = Tcs {
        ossa: cpu + per_cpu::SSA,
        nssa: ssa_frames,
        oentry: entry,
        ofsbasgx: cpu + per_cpu::BLOCK,
        ogsbasgx: cpu + per_cpu::BLOCK,
        fslimit: u32::MAX,
        gslimit: u32::MAX,
        ..Tcs::default()
    };
    let contents = AsRef::<[u8]>::as_ref(&tcs).to_vec().into();
    Pages { offset: cpu + per_cpu::TCS, size: PAGE, contents, kind: PageKind::Tcs, measured: true }
}

fn initial_pages<'a>(elf: &'a [u8], config: &Config) -> io::Result<Vec<Pages<'a>>> {
    let (mut pages, entry) = segments(elf).ok_or_else(|| invalid("the enclave image is damaged; run `make` again"))?;
    let encoded = occlum_abi::encode(config);
    if encoded.len() as u64 > layout::CONFIG_SIZE || !(1..=layout::MAX_CPUS).contains(&config.cpus) {
        return Err(invalid("the configuration is larger than 64 KiB, or has an impossible number of virtual CPUs"));
    }
    let kind = PageKind::Regular(Rights::READ);
    pages.push(Pages {
        offset: layout::CONFIG,
        size: layout::CONFIG_SIZE,
        contents: encoded.into(),
        kind,
        measured: true,
    });

    for cpu in (0..config.cpus).map(layout::cpu) {
        pages.push(tcs(cpu, per_cpu::SSA_FRAMES, entry));
        pages.push(writable(cpu + per_cpu::SSA, per_cpu::BLOCK + PAGE - per_cpu::SSA));
        pages.push(writable(cpu + per_cpu::STACK.start, per_cpu::STACK.end - per_cpu::STACK.start));
    }
    match config.pool {
        None => {
            let (contents, kind) = (inspector::CODE.concat().into(), PageKind::Regular(Rights::READ_EXECUTE));
            let code = Pages { contents, kind, ..writable(inspector::ENTRY, PAGE) };
            pages.extend([tcs(inspector::TCS, 1, inspector::ENTRY), writable(inspector::SSA, PAGE), code]);
            pages.push(writable(layout::HEAP, layout::HEAP_INITIAL_SIZE));
        }
        Some(pool) => pages.extend(pool.pages().map(|(range, rights)| Pages {
            kind: PageKind::Regular(rights),
            measured: false,
            ..writable(range.start, range.end - range.start)
        })),
    }
    Ok(pages)
}

/// The enclave image's segments, and its entry point.
fn segments(elf: &[u8]) -> Option<(Vec<Pages<'_>>, u64)> {
    let header = FileHeader64::<LE>::parse(elf).ok()?;
    let loads = header.program_headers(LE, elf).ok()?.iter().filter(|segment| segment.p_type(LE) == PT_LOAD);
    let pages = loads.map(|segment| {
        // GNU ld starts the data in the middle of a page whenever that saves one.
        let gap = segment.p_vaddr(LE) % PAGE;
        let (offset, data) = (segment.p_vaddr(LE) - gap, segment.data(LE, elf).ok()?);
        let contents: Cow<[u8]> = if gap == 0 { data.into() } else { [&vec![0; gap as usize], data].concat().into() };
        let size = segment.p_memsz(LE).checked_add(gap)?.checked_next_multiple_of(PAGE)?;
        let rights = match segment.p_flags(LE).0 {
            4 => Rights::READ,
            5 => Rights::READ_EXECUTE,
            6 => Rights::READ_WRITE,
            _ => return None,
        };
        let fits = offset.checked_add(size)? <= layout::CONFIG && contents.len() as u64 <= size;
        fits.then_some(Pages { offset, size, contents, kind: PageKind::Regular(rights), measured: true })
    });
    Some((pages.collect::<Option<_>>()?, header.e_entry(LE)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_segment_may_start_inside_a_page() {
        const IDENTITY: [u64; 2] = [u64::from_le_bytes(*b"\x7fELF\x02\x01\x01\0"), 0];
        // One program header of 56 bytes, at offset 64. It loads the word at offset 120 to 0x2FF0, read and write.
        let header = [0, 0, 64, 0, 56 << 48, 1];
        let segment = [6 << 32 | 1, 120, 0x2FF0, 0, 8, 0x20, PAGE];
        let words = [&IDENTITY[..], &header, &segment, &[u64::MAX]].concat();
        let elf: Vec<u8> = words.into_iter().flat_map(u64::to_le_bytes).collect();

        let (pages, _) = segments(&elf).unwrap();
        assert_eq!((pages[0].offset, pages[0].size), (0x2000, 2 * PAGE));
        assert_eq!(pages[0].contents, [&[0; 0xFF0][..], &[0xFF; 8]].concat());
    }
}
