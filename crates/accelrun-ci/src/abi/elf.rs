//! What the loader needs to know of an ELF file: its name, its libraries, imports and exports.

use std::collections::HashMap;
use std::io::{Read, Seek};
use std::sync::atomic::{AtomicUsize, Ordering};

use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::{Dyn, FileHeader, ProgramHeader, SectionHeader, Sym};
use object::{Endianness, ReadCache, ReadRef};

const MAX_TABLE_MIB: u64 = 128;
const MAX_NAMES_MIB: usize = 384;
/// The tables that are read. The names are in the string table that the symbols link to.
const TABLES: [u32; 5] = [
    elf::SHT_DYNSYM,
    elf::SHT_DYNAMIC,
    elf::SHT_GNU_VERSYM,
    elf::SHT_GNU_VERNEED,
    elf::SHT_GNU_VERDEF,
];

pub type Name = Box<str>;

#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct Dynamic {
    /// The machine, whether it has 64 bits, and whether it is big-endian. Only files with the same
    /// target can link.
    pub target: (u16, bool, bool),
    pub soname: Option<Name>,
    pub needed: Vec<Name>,
    /// The undefined symbols, without the weak ones, which may stay unresolved.
    pub imports: Vec<Import>,
    /// The defined symbols, sorted.
    pub exports: Vec<Name>,
    pub versions: Vec<Name>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Import {
    pub name: Name,
    /// For a versioned import, the library's name and the version.
    pub version: Option<(Name, Name)>,
}

impl Dynamic {
    pub fn defines(&self, symbol: &str) -> bool {
        self.exports
            .binary_search_by(|name| (**name).cmp(symbol))
            .is_ok()
    }
}

/// Limits the memory that symbol names take, over all files. Names may overlap in a file, so its
/// size is no bound.
#[derive(Default)]
pub struct NameBudget(AtomicUsize);

impl NameBudget {
    fn name(&self, bytes: &[u8]) -> Result<Name, ReadError> {
        const OVERHEAD: usize = 64;
        if self.0.fetch_add(bytes.len() + OVERHEAD, Ordering::Relaxed) > MAX_NAMES_MIB << 20 {
            return Err(ReadError(format!(
                "the symbols of all files take more than the limit of {MAX_NAMES_MIB} MiB; check fewer at once"
            )));
        }
        Ok(String::from_utf8_lossy(bytes).into())
    }
}

struct ReadError(String);

impl From<object::Error> for ReadError {
    fn from(error: object::Error) -> Self {
        damaged(&error.to_string())
    }
}

fn damaged(why: &str) -> ReadError {
    ReadError(format!("it is truncated or damaged ({why})"))
}

pub fn read(file: impl Read + Seek, budget: &NameBudget) -> Result<Dynamic, String> {
    let data = &ReadCache::new(file);
    let parsed = match data.read_bytes_at(0, 5) {
        Ok(b"\x7fELF\x01") => parse::<FileHeader32<Endianness>>(data, budget),
        Ok(b"\x7fELF\x02") => parse::<FileHeader64<Endianness>>(data, budget),
        _ => return Err("it is not an ELF file".into()),
    };
    parsed.map_err(|fault| fault.0)
}

fn within_limit(bytes: u64) -> Result<(), ReadError> {
    if bytes > MAX_TABLE_MIB << 20 {
        return Err(ReadError(format!(
            "its tables are larger than the limit of {MAX_TABLE_MIB} MiB"
        )));
    }
    Ok(())
}

/// Loads the tables into the cache, in the order that is cheapest for a compressed stream. Returns
/// the section headers and the string table.
fn load<'a, Elf: FileHeader>(
    header: &Elf,
    data: impl ReadRef<'a>,
) -> Result<(&'a [Elf::SectionHeader], &'a [u8]), ReadError> {
    let endian = header.endian()?;
    within_limit((header.phnum(endian, data)? as u64).saturating_mul(64))?;
    let mut segments = header.program_headers(endian, data)?.iter();
    let Some(dynamic) = segments.find(|it| it.p_type(endian) == elf::PT_DYNAMIC) else {
        return Ok((&[], &[]));
    };
    within_limit(dynamic.p_filesz(endian).into())?;
    dynamic.dynamic(endian, data)?;

    within_limit((header.shnum(endian, data)? as u64).saturating_mul(64))?;
    let sections = header.section_headers(endian, data)?;
    let first = |kind: u32| sections.iter().find(|it| it.sh_type(endian) == kind);
    let strings = first(elf::SHT_DYNSYM).and_then(|it| sections.get(it.sh_link(endian) as usize));
    let strings = strings.ok_or_else(|| damaged("it has no section of dynamic symbols"))?;
    let mut tables: Vec<_> = TABLES
        .into_iter()
        .filter_map(first)
        .chain([strings])
        .collect();
    let sizes = tables.iter().map(|table| table.sh_size(endian).into());
    within_limit(sizes.fold(0, u64::saturating_add))?;
    let middle = data.len().unwrap_or_default() / 2;
    tables.sort_by_key(|table| {
        let offset: u64 = table.sh_offset(endian).into();
        (offset < middle, offset)
    });
    for table in tables {
        table.data(endian, data)?;
    }
    Ok((sections, strings.data(endian, data)?))
}

fn parse<'a, Elf: FileHeader>(
    data: impl ReadRef<'a>,
    budget: &NameBudget,
) -> Result<Dynamic, ReadError> {
    let header = Elf::parse(data)?;
    let endian = header.endian()?;
    let (sections, strings) = load(header, data)?;
    let first = |kind: u32| sections.iter().find(|it| it.sh_type(endian) == kind);
    let name = |offset: u64| {
        let name = strings.read_bytes_at_until(offset..strings.len() as u64, 0);
        budget.name(name.map_err(|()| damaged("a name lies outside its table"))?)
    };
    let mut found = Dynamic {
        target: (
            header.e_machine(endian),
            header.is_class_64(),
            header.is_big_endian(),
        ),
        ..Dynamic::default()
    };

    if let Some(section) = first(elf::SHT_DYNAMIC) {
        for entry in section.data_as_array::<Elf::Dyn, _>(endian, data)? {
            match entry.tag32(endian) {
                Some(elf::DT_NULL) => break,
                Some(elf::DT_NEEDED) => found.needed.push(name(entry.d_val(endian).into())?),
                Some(elf::DT_SONAME) => found.soname = Some(name(entry.d_val(endian).into())?),
                _ => {}
            }
        }
    }
    if let Some(section) = first(elf::SHT_GNU_VERDEF)
        && let Some((mut definitions, _)) = section.gnu_verdef(endian, data)?
    {
        while let Some((_, mut names)) = definitions.next()? {
            if let Some(own) = names.next()? {
                found.versions.push(name(own.vda_name.get(endian).into())?);
            }
        }
    }
    let mut wanted = HashMap::new();
    if let Some(section) = first(elf::SHT_GNU_VERNEED)
        && let Some((mut needs, _)) = section.gnu_verneed(endian, data)?
    {
        while let Some((need, mut versions)) = needs.next()? {
            while let Some(version) = versions.next()? {
                let names = (need.vn_file.get(endian), version.vna_name.get(endian));
                if wanted
                    .insert(version.vna_other.get(endian), names)
                    .is_some()
                {
                    return Err(damaged("a symbol version is listed twice"));
                }
            }
        }
    }

    let Some(symbols) = first(elf::SHT_DYNSYM) else {
        return Ok(found);
    };
    let versions: &[elf::Versym<Elf::Endian>] = match first(elf::SHT_GNU_VERSYM) {
        Some(section) => section.data_as_array(endian, data)?,
        None => &[],
    };
    let symbols = symbols.data_as_array::<Elf::Sym, _>(endian, data)?;
    for (index, symbol) in symbols.iter().enumerate() {
        if symbol.is_local() || (symbol.is_undefined(endian) && symbol.is_weak()) {
            continue;
        }
        let own = name(symbol.st_name(endian).into())?;
        if symbol.is_undefined(endian) {
            let version = versions
                .get(index)
                .map(|it| it.0.get(endian) & elf::VERSYM_VERSION);
            let version = match version.and_then(|version| wanted.get(&version)) {
                Some(&(file, version)) => Some((name(file.into())?, name(version.into())?)),
                None => None,
            };
            found.imports.push(Import { name: own, version });
        } else {
            found.exports.push(own);
        }
    }
    found.exports.sort_unstable();
    Ok(found)
}
