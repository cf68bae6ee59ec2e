//! Looks up fields, constants and functions in the kernel's BTF, in place.
//!
//! Unpacking every type, as the libraries for this do, took most of the daemon's start, and a node
//! is unguarded for that time.

use anyhow::{Context, Result, ensure};
use bytes::Buf;

pub const PATH: &str = "/sys/kernel/btf/vmlinux";

const MAGIC: u16 = 0xeb9f;
const POINTER: u32 = 2;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const ENUM: u32 = 6;
const FUNCTION: u32 = 12;
/// A typedef, `volatile`, `const`, `restrict` and a type tag.
const ALIASES: [u32; 5] = [8, 9, 10, 11, 18];

struct Type<'a> {
    name: u32,
    /// Its kind and its number of members, packed.
    info: u32,
    kind: u32,
    /// The type that an alias or a function refers to, or the size of a structure.
    target: u32,
    members: &'a [u8],
}

pub struct Types<'a> {
    /// The first has id 1.
    all: Vec<Type<'a>>,
    strings: &'a [u8],
    has_new_kinds: bool,
}

fn words<const N: usize>(mut bytes: &[u8]) -> [u32; N] {
    [(); N].map(|()| bytes.get_u32_ne())
}

/// What follows a type of this kind: so many bytes, and so many more for each member. That is as
/// `include/uapi/linux/btf.h` lays it out.
fn known_layout(kind: u32) -> Option<[u8; 2]> {
    match kind {
        POINTER | 7..=12 | 16 | 18 => Some([0, 0]),
        1 | 14 | 17 => Some([4, 0]),
        3 => Some([12, 0]),
        ENUM | 13 => Some([0, 8]),
        STRUCT | UNION | 15 | 19 => Some([0, 12]),
        _ => None,
    }
}

impl<'a> Types<'a> {
    /// From Linux 7.1, a table gives each kind's layout, so a new kind can be stepped over. Without
    /// that, the types from the first new one on are missing.
    pub fn new(raw: &'a [u8]) -> Result<Self> {
        let header = raw.get(..32).filter(|header| header.starts_with(&MAGIC.to_ne_bytes()));
        let [_, start, types_at, types_size, strings_at, strings_size, table_at, table_size] =
            words(header.context("it is not BTF")?).map(|word| word as usize);
        let section = |at, size| raw.get(start + at..start + at + size).context("it is cut short");
        let table = if start >= 32 { section(table_at, table_size)? } else { &[] };
        let layout_in_the_table =
            |kind: u32| table.get(4 * kind as usize..)?.first_chunk().copied();

        let (mut rest, mut all, mut has_new_kinds) =
            (section(types_at, types_size)?, Vec::new(), false);
        while !rest.is_empty() {
            let [name, info, target] = words(rest.split_off(..12).context("it is cut short")?);
            let (kind, count) = (info >> 24 & 0x7f, (info & 0xff_ffff) as usize);
            has_new_kinds |= known_layout(kind).is_none();
            let Some(layout) = known_layout(kind).or_else(|| layout_in_the_table(kind)) else {
                break;
            };
            let [fixed, each] = layout.map(usize::from);
            let members = rest.split_off(..fixed + each * count).context("it is cut short")?;
            all.push(Type { name, info, kind, target, members });
        }
        ensure!(!all.is_empty(), "it has no types");
        Ok(Self { all, strings: section(strings_at, strings_size)?, has_new_kinds })
    }

    /// For the loader, which refuses a kind that it does not know. Every type keeps its id. `None`
    /// if the original will do.
    pub fn without_new_kinds(&self) -> Option<Vec<u8>> {
        if !self.has_new_kinds {
            return None;
        }
        let mut types = Vec::new();
        for Type { name, info, kind, target, members } in &self.all {
            let (head, members) = match known_layout(*kind) {
                Some(_) => ([*name, *info, *target], *members),
                None => ([0, POINTER << 24, 0], &[][..]),
            };
            types.extend(head.map(u32::to_ne_bytes).as_flattened().iter().chain(members));
        }
        let (size, version) = (types.len() as u32, 1 << 16);
        let header = [u32::from(MAGIC) | version, 24, 0, size, size, self.strings.len() as u32];
        Some([header.map(u32::to_ne_bytes).as_flattened(), &types, self.strings].concat())
    }

    fn spells(&self, offset: u32, name: &str) -> bool {
        let rest =
            self.strings.get(offset as usize..).and_then(|rest| rest.strip_prefix(name.as_bytes()));
        rest.is_some_and(|rest| rest.first() == Some(&0))
    }

    fn named(&self, kind: u32, name: &str) -> impl Iterator<Item = &Type<'a>> {
        self.all.iter().filter(move |found| found.kind == kind && self.spells(found.name, name))
    }

    fn resolve(&self, id: u32) -> Option<&Type<'a>> {
        let found = self.all.get((id as usize).checked_sub(1)?)?;
        if ALIASES.contains(&found.kind) { self.resolve(found.target) } else { Some(found) }
    }

    /// Gives its type and its offset in bits. It may be inside a member that has no name.
    fn member(&self, of: &Type, name: &str) -> Option<(&Type<'a>, u32)> {
        if ![STRUCT, UNION].contains(&of.kind) {
            return None;
        }
        of.members.chunks(12).map(words).find_map(|[member_name, id, offset]| match member_name {
            0 => self.member(self.resolve(id)?, name).map(|(it, inner)| (it, offset + inner)),
            // A bit field has its width in the top byte, and cannot be read as bytes.
            _ if self.spells(member_name, name) && offset >> 24 == 0 => {
                Some((self.resolve(id)?, offset))
            }
            _ => None,
        })
    }

    /// Takes `structure.field.field`.
    pub fn offset(&self, path: &str) -> Result<u64> {
        let (structure, fields) = path.split_once('.').context("a path without a field")?;
        let found = self.named(STRUCT, structure).find_map(|outermost| {
            fields.split('.').try_fold((outermost, 0), |(outer, bits), field| {
                self.member(outer, field).map(|(inner, offset)| (inner, bits + offset))
            })
        });
        let (_, bits) = found.with_context(|| unsupported(path))?;
        Ok((bits / 8).into())
    }

    pub fn size(&self, structure: &str) -> Result<u64> {
        let found = self.named(STRUCT, structure).next().with_context(|| unsupported(structure))?;
        Ok(found.target.into())
    }

    pub fn constant(&self, enumeration: &str, name: &str) -> Result<u64> {
        let mut values =
            self.named(ENUM, enumeration).flat_map(|found| found.members.chunks(8).map(words));
        let [_, value] =
            values.find(|[it, _]| self.spells(*it, name)).with_context(|| unsupported(name))?;
        Ok(value.into())
    }

    /// `None` if there is no such function.
    pub fn parameters(&self, function: &str) -> Option<usize> {
        Some(self.resolve(self.named(FUNCTION, function).next()?.target)?.members.len() / 8)
    }
}

fn unsupported(missing: &str) -> String {
    format!("this kernel's BTF has no {missing}")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// `struct s { int a; union { const struct t { int a, b; } c; }; }`, and `enum t { b = 7 }`.
    fn sample() -> Vec<u8> {
        let (strings, [s, t, a, b, c]) = (b"\0s\0t\0a\0b\0c\0", [1, 3, 5, 7, 9]);
        let types: [&[u32]; 6] = [
            &[0, 1 << 24, 4, 32],
            &[t, ENUM << 24 | 1, 4, b, 7],
            &[t, STRUCT << 24 | 2, 8, a, 1, 0, b, 1, 32],
            &[0, 10 << 24, 3],
            &[0, UNION << 24 | 1, 8, c, 4, 0],
            &[s, STRUCT << 24 | 2, 16, a, 1, 0, 0, 5, 64],
        ];
        let size = 4 * types.concat().len() as u32;
        let header = [MAGIC.into(), 24, 0, size, size, strings.len() as u32];
        header
            .into_iter()
            .chain(types.concat())
            .flat_map(u32::to_ne_bytes)
            .chain(*strings)
            .collect()
    }

    #[test]
    fn a_field_is_found_through_unnamed_members_and_qualifiers() {
        let raw = sample();
        let types = Types::new(&raw).unwrap();
        assert_eq!(["s.a", "s.c", "s.c.b"].map(|path| types.offset(path).unwrap()), [0, 8, 12]);
        assert_eq!(types.constant("t", "b").unwrap(), 7);
        assert_eq!(types.size("s").unwrap(), 16);
        assert!(types.offset("s.b").unwrap_err().to_string().ends_with("has no s.b"));
    }

    #[test]
    fn a_new_kind_is_stepped_over_if_the_table_has_its_layout() {
        let types: [&[u32]; 3] =
            [&[1, STRUCT << 24, 8], &[0, 20 << 24 | 2, 0, 9, 9, 9], &[3, FUNCTION << 24, 0]];
        let with_a_table = |kinds: usize| {
            let table = [[4_u8, 4, 0, 0]].repeat(kinds).concat();
            let (size, table_size) = (4 * types.concat().len() as u32, table.len() as u32);
            let header = [MAGIC.into(), 32, 0, size, size + table_size, 5, size, table_size];
            let start = header.into_iter().chain(types.concat()).flat_map(u32::to_ne_bytes);
            Vec::from_iter(start.chain(table).chain(*b"\0s\0f\0"))
        };
        let id_for_the_loader = |raw: Vec<u8>| {
            let types = Types::new(&raw).unwrap();
            assert_eq!(types.size("s").unwrap(), 8);
            let loaded = aya::Btf::parse(&types.without_new_kinds().unwrap(), Default::default());
            loaded.unwrap().id_by_type_name_kind("f", aya_obj::btf::BtfKind::Func).ok()
        };
        assert_eq!([21, 0].map(with_a_table).map(id_for_the_loader), [Some(3), None]);
    }

    proptest! {
        #![proptest_config(crate::seeded(128))]
        #[test]
        fn a_file_that_is_cut_short_is_refused(length in 0..sample().len()) {
            prop_assert!(Types::new(&sample()[..length]).is_err());
        }
    }
}
