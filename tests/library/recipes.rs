//! Recipes, beside what Hydra made of them in tests/fixtures/recipes/make_recipes.py.

use std::collections::BTreeMap;
use std::fs;

use ferroseq::train::{Registry, RunSpec};

#[test]
fn a_recipe_has_the_values_that_hydra_gives_it() {
    let fixture: BTreeMap<String, BTreeMap<String, String>> =
        serde_json::from_str(include_str!("../fixtures/recipes/recipes.json")).unwrap();
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in &fixture["files"] {
        let path = folder.path().join(format!("{name}.yaml"));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    assert!(fixture["cases"].len() > 30);
    for (command, wanted) in &fixture["cases"] {
        let words: Vec<_> = command.split(' ').map(str::to_owned).collect();
        let spec =
            RunSpec::from_recipe(folder.path(), &words[0], &words[1..], &Registry::default())
                .unwrap_or_else(|error| panic!("{command}: {error}"));
        let (model, training) = (spec.model, spec.training);
        let found = [
            training.max_update.to_string(),
            serde_json::to_string(&training.schedule.lr)
                .unwrap()
                .replace(".0,", ",")
                .replace(".0]", "]"),
            training.seed.to_string(),
            training.train_subset.replace("train", "None"),
            model.encoder_layers.map_or("None".to_owned(), |layers| layers.to_string()),
            model.decoder_layers.map_or("None".to_owned(), |layers| layers.to_string()),
        ];
        assert_eq!(&found.join(" "), wanted, "{command}");
    }
}
