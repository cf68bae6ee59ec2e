use super::*;
use crate::model::{Claim, Reserve, Resource, SlotName, Text};

fn load(text: impl AsRef<[u8]>) -> Result<Config, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    Config::load(file.path()).map_err(|error| format!("{error:#}"))
}

#[test]
fn an_empty_file_gives_the_defaults() {
    assert_eq!(load(""), Ok(Config::default()));
}

#[test]
fn a_file_as_people_type_it_reads_like_a_clean_one() {
    let clean = "mode = \"observe\"\n[memory]\nreserve = \"5%\"\njob_limit = \"3x\"\n\
                 [disk]\nreserve = \"3 GiB\"\n";
    let typed = "\u{feff}mode='Observe'\r\n\r\n  [memory]\r\n\treserve = \"5 %\" # ours\r\n\
                 job_limit=\"3X\"\r\n[disk]\r\nreserve = \"3gb\"";
    assert_eq!(load(typed).unwrap(), load(clean).unwrap());
    assert_eq!(load("max_verdicts_per_minute = ' 5'"), load("max_verdicts_per_minute = 5"));
    assert_eq!(load(typed).unwrap().mode, Mode::Observe);
}

#[test]
fn a_mistake_gets_its_line_and_its_cause() {
    let mistakes = [
        ("\n[memory]\nreserv = \"5%\"", "line 3: unknown field `reserv`"),
        ("[disk]\nreserve = 500", "line 2: 500 has no unit"),
        ("[disk]\njob_limit = 3", "a multiple of the request is \"3x\""),
        ("mode = \"watch\"", "line 1: unknown variant `watch`"),
        ("mode =\u{a0}'observe'", "U+00A0, not a plain space"),
        ("max_pause = 60", "line 1: \"60\" is not a time"),
        ("max_verdicts_per_minute = 0", "line 1: \"0\" is not a whole number"),
        ("[metrics]\nlisten = 9847", "line 2: 9847 is not an address with a port"),
        ("[metrics]\n\ntextfile = '/var/lib/prometheus'", "line 3: metrics.textfile must"),
        ("\nhold_after = 3", "line 2: hold_after counts"),
        ("\n[[override]]\nmemory.job_limit = '2x'", "line 2: an override names nobody"),
        ("[[override]]\nusers = ['ann']", "line 1: an override sets nothing"),
        ("[[override]]\nusers = ['ann']\nmemory.reserve = '1G'", "line 3: unknown field `reserve`"),
        ("[scheduler]\nfurther_configs = [\"condor_config\"]", "absolute paths"),
        ("[scheduler]\nparent = \"/sys/fs/cgroup/a\"", "set kind = \"cgroup\""),
        ("[scheduler]\nkind = \"cgroup\"\nparent = \"/jobs\"", "below /sys/fs/cgroup"),
    ];
    for (text, cause) in mistakes {
        let error = load(text).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

fn memory_limit(settings: &str, owner: &str, request_gib: u64) -> Option<u64> {
    let claim = Claim {
        run: String::new(),
        name: Text::default(),
        owner: Some(Text::new(owner)),
        group: Some(Text::new(format!("group_cms.{owner}"))),
        slot: SlotName(String::new()),
        cgroups: Vec::new(),
        scratch: None,
        cores: 1,
        memory: Bytes::gib(request_gib),
        disk: Bytes(0),
        started: std::time::UNIX_EPOCH,
        starts: None,
        runs_without_a_cgroup: false,
        global_id: None,
        layer: None,
        deserves_grace: false,
    };
    let capacity = Capacity { usable: Bytes::gib(60).0, cores: 8 };
    load(settings)
        .unwrap()
        .terms(&claim, Resource::Memory, capacity, claim.started)
        .limit
        .map(|it| it >> 30)
}

#[test]
fn the_first_override_that_sets_a_limit_gives_it() {
    let settings = "memory.job_limit = '3x'
        [[override]]\nusers = ['ann', 'bob']\ndisk.job_limit = '1G'
        [[override]]\nusers = ['ann']\nmemory.job_limit = ' None'
        [[override]]\ngroups = ['group_cms.ann', 'group_cms.bob']\nmemory.job_limit = '9G'";
    let limits = ["ann", "bob", "eve"].map(|owner| memory_limit(settings, owner, 2));
    assert_eq!(limits, [None, Some(9), Some(6)]);
    let config = load(settings).unwrap();
    assert_eq!(load(toml::to_string(&config).unwrap()), Ok(config));
}

#[test]
fn a_limit_stays_below_the_nodes_total_but_not_below_the_request() {
    let limit = |request| memory_limit("memory.job_limit = '3x'", "ann", request);
    assert_eq!([10, 30, 62].map(limit), [Some(30), Some(60), Some(62)]);
}

#[test]
fn an_endless_file_is_refused_at_once() {
    let error = Config::load(Path::new("/dev/zero")).unwrap_err();
    assert!(error.to_string().contains("over 1.0 MiB"), "{error}");
}

#[test]
fn the_default_reserve_is_kept_within_bounds_but_a_chosen_one_is_not() {
    let reserve = |memory: &Memory, gib| Bytes(memory.reserve_of(Bytes::gib(gib), 2).unwrap().0);
    let default = Memory::default();
    let reserves = [2, 20, 1000].map(|gib| reserve(&default, gib));
    assert_eq!(reserves, [Bytes::mib(256), Bytes::gib(1), Bytes::gib(8)]);
    let chosen = Memory { reserve: Some(SizeOrShare::Percent(5.0)), ..default };
    assert_eq!(reserve(&chosen, 1000), Bytes::gib(50));
}

#[test]
fn the_default_floors_cover_what_hundreds_of_cpus_can_take_unseen() {
    let (config, total) = (Config::default(), Bytes::gib(2048));
    for cpus in [64, 256, 512] {
        // A batch, a huge page and 64 uncounted pages; a batch and a write too small for the gate.
        let [memory, disk] =
            [512 + 2048 + 256, 256 + 256].map(|kib| Bytes::kib(kib * u64::from(cpus)).0);
        assert!(config.memory.reserve_of(total, cpus).unwrap().floor() / 2 > memory);
        assert!(config.disk.reserve_of(Bytes::gib(40), cpus).unwrap().floor() / 2 > disk);
    }
    assert_eq!(Bytes(config.memory.reserve_of(total, 512).unwrap().0), Bytes::gib(32));
    assert_eq!(Bytes(config.memory.reserve_of(Bytes::gib(16), 512).unwrap().0), Bytes::gib(2));
}

#[test]
fn a_reserve_that_leaves_no_room_is_refused() {
    let config = load("\u{feff}disk.reserve = '9T'\r\n\r\n[memory]\r\nreserve = \"4G\"").unwrap();
    let error = |result: Result<Reserve>| result.unwrap_err().to_string();
    let memory = error(config.memory.reserve_of(Bytes::gib(2), 2));
    assert!(memory.contains("line 4: a reserve of 4.0 GiB") && memory.contains("memory.reserve"));
    assert!(
        error(config.disk.reserve_of(Bytes::gib(2), 2)).contains("line 1: a reserve of 9.0 TiB")
    );
}

#[test]
fn the_packaged_file_only_observes_and_its_commented_settings_are_valid() {
    let packaged = include_str!("../../packaging/config.toml");
    assert_eq!(load(packaged), Ok(Config { mode: Mode::Observe, ..Config::default() }));
    let uncommented = packaged.replace("\n# ", "\n## ").replace("\n#", "\n");
    let config = load(uncommented.replace("= \"hold\"", "= \"evict\"")).unwrap();
    assert!(config.metrics.listen.is_some() && config.overrides.len() == 1);
}

/// The first is the main file, and the others go into its `conf.d`.
fn load_with_drop_ins(main: &str, drop_ins: &[(&str, &str)]) -> Result<Config, String> {
    let directory = tempfile::tempdir().unwrap();
    let path = |name: &str| directory.path().join(name);
    std::fs::create_dir(path("conf.d")).unwrap();
    std::fs::write(path("config.toml"), main).unwrap();
    for (name, text) in drop_ins {
        std::fs::write(path("conf.d").join(name), text).unwrap();
    }
    Config::load(&path("config.toml")).map_err(|error| format!("{error:#}"))
}

#[test]
fn later_files_win_key_by_key_and_lists_add_up() {
    let main = "mode = 'observe'\n[memory]\nreserve = '1G'\n[exempt]\nusers = ['ops']
                [[override]]\nusers = ['ann']\nmemory.job_limit = '2x'";
    let drop_ins = [
        (
            "20-b.toml",
            "memory.job_limit = '4x'\n[[override]]\nusers = ['ann']\nmemory.job_limit = '5x'",
        ),
        ("10-a.toml", "mode = 'enforce'\nmemory.job_limit = '3x'\nexempt.users = ['bob']"),
        ("30-c.toml.rpmsave", "nonsense"),
        (".#20-b.toml", "nonsense"),
    ];
    let in_one = "memory.reserve = '1G'\nmemory.job_limit = '4x'\nexempt.users = ['bob', 'ops']
                  [[override]]\nusers = ['ann']\nmemory.job_limit = '5x'
                  [[override]]\nusers = ['ann']\nmemory.job_limit = '2x'";
    assert_eq!(load_with_drop_ins(main, &drop_ins).unwrap(), load(in_one).unwrap());
}

#[test]
fn a_mistake_in_a_drop_in_gets_that_file_and_its_line() {
    for text in ["\nmax_pause = 5", "\nhold_after = 2"] {
        let error = load_with_drop_ins("mode = 'observe'", &[("site.toml", text)]).unwrap_err();
        assert!(error.contains("conf.d/site.toml, line 2: "), "{error}");
    }
    assert!(load_with_drop_ins("action = 'evict'", &[("a.toml", "hold_after = 2")]).is_ok());
}

#[test]
fn each_recipe_works_as_a_drop_in_and_at_the_end_of_the_packaged_file() {
    let packaged = include_str!("../../packaging/config.toml");
    let page = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/recipes.md");
    let page = std::fs::read_to_string(page).unwrap();
    let blocks = page.split("```toml\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let recipes: Vec<_> = blocks.collect();
    assert!(recipes.len() >= 3);
    for recipe in &recipes {
        let alone = Config { mode: Mode::Observe, ..load(recipe).unwrap() };
        assert_eq!(load(format!("{packaged}{recipe}")).as_ref(), Ok(&alone));
        assert_eq!(load_with_drop_ins(packaged, &[("recipe.toml", recipe)]), Ok(alone));
    }
    let names: Vec<_> = (0..recipes.len()).map(|index| format!("{index}.toml")).collect();
    let all: Vec<_> = names.iter().map(String::as_str).zip(recipes).collect();
    load_with_drop_ins(packaged, &all).unwrap();
}
