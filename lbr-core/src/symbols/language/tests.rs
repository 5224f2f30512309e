//! Each symbol is one that Debian 12's compiler made. Its spelling is that of gdb, `c++filt` or
//! `llvm-cxxfilt`, less what lbr leaves out; for OCaml, Objective-C, Pascal and gccgo, which they
//! do not decode, it is that of the source.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::symbols::NamePattern;

/// A symbol that shows a file's language, then for each symbol its spelling and some patterns that
/// mean it.
type Samples = (
    &'static str,
    &'static [(&'static str, &'static str, &'static [&'static str])],
);

#[rustfmt::skip]
const SAMPLES: &[Samples] = &[
    ("", &[
        ("_RNvNtCs1234_3app4json5parse", "app::json::parse", &[]),
        ("_ZN3app5parse17h0123456789abcdefE.llvm.123", "app::parse", &[]),
        ("_Z3maxIiET_S0_S0_.isra.0", "max<int>(int, int).isra.0", &["max", "max.isra.0"]),
        ("_Znwm@plt", "operator new(unsigned long)@plt", &[]),
        ("_Zbroken", "_Zbroken", &[]),
        ("geo__area", "geo__area", &[]),
        ("legacy_", "legacy_", &[]),
        ("_i_Tree__depth", "_i_Tree__depth", &[]),
        ("caml_apply2", "caml_apply2", &[]),

        ("_Z7doubledITk5SmalliET_S0_", "doubled<int>(int)", &["doubled", "doubled<int>"]),
        ("_Z6bumpedIiQrQT__XplfL0p_Li1ENRSt7same_asIS0_EEES0_S0_",
         "bumped<int>(int)", &["bumped(int)"]),
        ("_Z6summedITpTkSt8integralJilEEiDpT_", "summed<int, long>(int, long)", &["summed"]),
        ("_ZN3BoxIiEF6peekedERKS0_Q5SmallIT_E", "Box<int>::peeked(Box<int> const&)", &["peeked"]),
        ("_ZN2nsW3geoW6shapes3Box3getERS2_PS2_", "ns::Box::get(ns::Box&, ns::Box*)", &["Box::get"]),
        ("_ZW3geoW6shapes4areaiS0_3TopPS1_", "area(int, Top, Top*)", &["area"]),
        ("_ZGIW3geoW6shapes", "{initializer for module geo.shapes}", &[]),
        (
            "_ZNK2glIiEMUlTyTniRAT0__T_E_clIiLi3EEEDaS3_Qsr3stdE8integralITL0__E",
            "gl<int>::{lambda(auto:1 (&)[auto:2])#1}::operator()<int, 3>(int (&)[3]) const",
            &["operator()"],
        ),
        ("_Z7tickingi.resume", "ticking(int).resume", &["ticking.resume"]),
        ("_Z7tickingPZ7tickingiE17_Z7tickingi.Frame.actor",
         "ticking(int).actor", &["ticking.actor"]),

        ("_D3geo7dshapes3Box6__ctorMFNciZSQBeQBdQy", "geo.dshapes.Box.this(int)", &["Box.this"]),
        ("_D3geo7dshapes3Box6openedMxFZi", "geo.dshapes.Box.opened() const", &["opened"]),
        ("_D3geo7dshapes4Tree6insertMFAyaKAiZi",
         "geo.dshapes.Tree.insert(immutable(char)[], ref int[])", &["Tree.insert"]),
        ("_D3geo7dshapes4areaFiiZ5innerMFNaNbNiNfiZi",
         "geo.dshapes.area.inner(int)", &["area.inner(int)"]),
        ("_D3geo7dshapes__T7largestTiZQlFNaNbNiNfiiZi",
         "geo.dshapes.largest!(int)(int, int)", &["largest", "largest!(int)"]),
        ("_D3geo7dshapes__T7steppedVii5VAyaa2_6162ZQyFNaNbNiNfiZi",
         "geo.dshapes.stepped!(5, \"ab\")(int)", &["stepped"]),
        ("_Dmain", "D main", &[]),

        ("camlStdlib__List__map_236", "Stdlib.List.map", &["map", "List.map"]),
        ("camlShapes__deep_2_92", "Shapes.deep_2", &["deep_2"]),
        ("camlShapes__next$27_89", "Shapes.next'", &["next'"]),
        ("camlShapes__$2b$21_85", "Shapes.(+!)", &["(+!)"]),
        ("camlShapes__fun_173", "Shapes.fun_173", &["Shapes.*"]),
    ]),
    ("runtime.main", &[
        ("main.(*Counter).Add",
         "main.(*Counter).Add", &["Add", "Counter.Add", "(*Counter).Add", "main.Counter.*"]),
        ("net/http.Get", "net/http.Get", &["http.Get"]),
        ("main.Largest[go.shape.int_0]",
         "main.Largest[go.shape.int_0]", &["Largest", "main.Largest[...]"]),
        ("main.resume", "main.resume", &["resume"]),
    ]),
    ("__go_go", &[
        ("net_1url.QueryEscape", "net/url.QueryEscape", &["url.QueryEscape"]),
        ("main.Counter.Add__one", "main.Counter.Add_one", &["Add_one"]),
        ("main.gr_u00f6_u00dfe", "main.größe", &["größe"]),
        ("main.tally..func1", "main.tally.func1", &["tally.func1"]),
    ]),
    ("_gfortran_set_args", &[
        ("__grid_MOD_relax", "grid::relax", &["relax", "Grid::RELAX"]),
        ("__grid.filters_MOD_helper", "grid.filters::helper", &["helper"]),
        ("legacy_", "legacy", &["LEGACY"]),
        // The example in flang's own documentation.
        ("_QMmodSs1modSs2modFsubPfun", "mod::s1mod::s2mod::sub::fun", &["sub::fun"]),
    ]),
    ("__gnat_initialize", &[
        ("_ada_solve", "solve", &["Solve"]),
        ("geo__area__2", "geo.area", &["Geo.Area", "area"]),
        ("geo__area__inner_part.0", "geo.area.inner_part", &["Inner_Part"]),
        ("geo__Oadd", "geo.\"+\"", &["\"+\""]),
        ("geo__counter__bumpN", "geo.counter.bump", &["Counter.Bump"]),
        ("geo__counter__bumpP", "geo__counter__bumpP", &[]),
        ("geo__workerTKB", "geo.worker", &["Worker"]),
        ("geo___elabb", "geo'Elab_Body", &[]),
        ("ada__float_text_io__aux_long_long_float__getsXn",
         "ada.float_text_io.aux_long_long_float.gets", &[]),
    ]),
    ("SYSTEM_$$_INIT", &[
        ("P$PSHAPES_$$_TICK", "PSHAPES.TICK", &["Tick"]),
        ("P$PSHAPES$_$TTREE_$__$$_INSERT$LONGINT$$LONGINT",
         "PSHAPES.TTREE.INSERT(LONGINT)", &["TTree.Insert(longint)"]),
        ("P$PSHAPES$_$AREA$LONGINT$LONGINT$$LONGINT_$$_INNER$LONGINT$$LONGINT",
         "PSHAPES.AREA.INNER(LONGINT)", &["inner"]),
    ]),
    ("__objc_exec_class", &[
        ("_i_Tree__insert_at_", "-[Tree insert:at:]", &["[Tree insert:at:]", "[* insert:*]"]),
        ("_i_Tree__node_count", "-[Tree node_count]", &["node_count"]),
        ("_i_Tree_Extra_depth", "-[Tree(Extra) depth]", &["-[Tree depth]"]),
        ("_c_Tree__make", "+[Tree make]", &["make"]),
    ]),
];

fn languages(marker: &str) -> Languages {
    let mut languages = Languages::default();
    languages.notice(marker.as_bytes());
    languages
}

#[test]
fn each_mangling_reads_as_source_and_is_found_so() {
    for (marker, samples) in SAMPLES {
        for &(symbol, spelling, patterns) in *samples {
            assert_eq!(languages(marker).demangle(symbol), spelling);
            for pattern in [symbol, spelling].iter().chain(patterns) {
                assert!(
                    NamePattern::new(pattern).matches_in(symbol, languages(marker)),
                    "{pattern}: {symbol}"
                );
            }
        }
    }
}

#[test]
fn a_name_does_not_mean_its_relatives() {
    for (marker, pattern, symbol) in [
        ("", "ticking", "_Z7tickingi.resume"),
        ("", "resolver", "sum.resolver"),
        ("", "cold", "sum.cold"),
        ("", "area", "_D3geo7dshapes4areaFiiZ5innerMFNaNbNiNfiZi"),
        ("", "list.map", "camlStdlib__List__map_236"),
        ("runtime.main", "main.run.func1", "main.run.func1.2"),
        ("runtime.main", "(*Counter).Add", "main.(*BigCounter).Add"),
        ("runtime.main", "int_0", "main.Largest[go.shape.int_0]"),
        ("_gfortran_set_args", "MALLOC", "malloc"),
        ("__gnat_initialize", "geo.\"*\"", "geo__Oadd"),
        ("__objc_exec_class", "-[Tree make]", "_c_Tree__make"),
    ] {
        assert!(
            !NamePattern::new(pattern).matches_in(symbol, languages(marker)),
            "{pattern}: {symbol}"
        );
    }
}

#[test]
fn endless_names_stay_mangled() {
    let nested_pointers = format!("_Z1fITk1CiEv{}i", "P".repeat(10_000));
    let long_path = format!("_ZNW1m{}Ev", "1a".repeat(5_000));
    // Each parameter is `p<the last, the last>`.
    let id = |n| char::from_digit(n, 36).unwrap().to_ascii_uppercase();
    let doublings: String = (2..35).map(|n| format!("S0_IS{0}_S{0}_E", id(n))).collect();
    let doubling = format!("_ZW1m1f1p1a1b{doublings}");
    let circle = "_D1aFAQbZv".to_owned();
    for symbol in [nested_pointers, long_path, doubling, circle] {
        assert_eq!(demangle(&symbol), symbol);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn damaged_symbols_never_panic(
        at in 0..80usize,
        cut in 0..4usize,
        put in "[_0-9A-Za-z$.é]{0,3}",
    ) {
        for (marker, samples) in SAMPLES {
            for (symbol, spelling, _) in *samples {
                let at = at % symbol.len();
                let rest = symbol.get(at + cut..).unwrap_or_default();
                let damaged = format!("{}{put}{rest}", &symbol[..at]);
                crate::symbols::abbreviate(&languages(marker).demangle(&damaged), 8);
                NamePattern::new(spelling).matches_in(&damaged, languages(marker));
            }
        }
    }
}
