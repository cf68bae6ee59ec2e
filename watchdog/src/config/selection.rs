//! Picks jobs out by their user or accounting group.

use serde::{Deserialize, Serialize};

use crate::model::Text;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Selection {
    pub users: Vec<Name>,
    pub groups: Vec<Name>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(String);

impl TryFrom<String> for Name {
    type Error = String;

    fn try_from(typed: String) -> Result<Self, String> {
        let name = typed.trim();
        let is_odd = |c: char| c.is_whitespace() || "*?,".contains(c) || Text::harmless(c) != c;
        if name.is_empty() || name.contains(is_odd) {
            return Err(format!(
                "{typed:?} is not one name: list each by itself, with no wildcard, as in \
                 [\"alice\", \"bob\"]"
            ));
        }
        Ok(Self(name.into()))
    }
}

impl Name {
    /// The name itself, and its domain.
    pub fn parts(&self) -> (&str, Option<&str>) {
        self.0.rsplit_once('@').map_or((&self.0, None), |(name, domain)| (name, Some(domain)))
    }

    /// Gives both names without their domains, unless the domains differ. With none, any will do.
    fn beside<'a>(&'a self, actual: &'a str) -> Option<(&'a str, &'a str)> {
        let (actual, domain) = actual.rsplit_once('@').unwrap_or((actual, ""));
        let (listed, wanted) = self.parts();
        wanted.is_none_or(|it| it.eq_ignore_ascii_case(domain)).then_some((listed, actual))
    }
}

impl Selection {
    pub fn has_groups(&self) -> bool {
        !self.groups.is_empty()
    }

    pub fn covers(&self, owner: Option<&Text>, group: Option<&Text>) -> bool {
        lists_user(&self.users, owner) || lists_group(&self.groups, group)
    }
}

pub fn lists_user(users: &[Name], owner: Option<&Text>) -> bool {
    let mut pairs = users.iter().filter_map(|name| name.beside(owner?.as_str()));
    pairs.any(|(listed, actual)| listed == actual)
}

/// HTCondor writes `group.subgroup.user`, and ignores the case of a group.
pub fn lists_group(groups: &[Name], group: Option<&Text>) -> bool {
    let mut pairs = groups.iter().filter_map(|name| name.beside(group?.as_str()));
    pairs.any(|(listed, actual)| {
        let mut parts = actual.split('.');
        listed.split('.').all(|part| parts.next().is_some_and(|it| it.eq_ignore_ascii_case(part)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn selection() -> Selection {
        toml::from_str("users = ['ops', ' bob@Site.org ']\ngroups = ['group_cms.prod']").unwrap()
    }

    #[test]
    fn a_user_is_matched_whole_and_in_the_named_domain() {
        let covers = |owner| selection().covers(Some(&Text::new(owner)), None);
        assert_eq!(["ops", "ops@any", "bob@site.org"].map(covers), [true; 3]);
        assert_eq!(["ops2@any", "Ops", "bob@other", "bob", "ops@x@any"].map(covers), [false; 5]);
    }

    #[test]
    fn a_group_takes_in_its_users_and_subgroups() {
        let covers = |group| selection().covers(None, Some(&Text::new(group)));
        assert_eq!(["group_cms.prod", "GROUP_CMS.prod.mc.eve@site.org"].map(covers), [true; 2]);
        assert_eq!(["group_cms.eve@a", "group_cms.production.eve", "ops"].map(covers), [false; 3]);
    }

    #[test]
    fn a_list_in_one_string_or_a_wildcard_is_refused() {
        for users in ["['alice, bob']", "['ops*']", "['']"] {
            let error = toml::from_str::<Selection>(&format!("users = {users}")).unwrap_err();
            assert!(error.message().contains("is not one name"), "{error}");
        }
    }
}
