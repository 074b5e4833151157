use std::collections::BTreeSet;

use crate::manifest::Template;

/// `input` is a template, a line break, and a text to match against it.
pub fn check_templates(input: &[u8]) {
    let Some((source, text)) = str::from_utf8(input).ok().and_then(|input| input.split_once('\n')) else { return };
    let Ok(template) = source.parse::<Template>() else { return };
    assert_eq!(template.to_string(), source);

    let expected =
        template.variables().fold(source.to_owned(), |text, name| text.replace(&format!("{{{name}}}"), "\n"));
    assert_eq!(template.render(|_| Some("\n")).unwrap(), expected);

    // A repeated variable may capture different values, of which only the first is returned.
    let has_distinct_variables = template.variables().collect::<BTreeSet<_>>().len() == template.variables().count();
    if let Ok(rendered) = template.render(|name| template.capture_variable(text, name))
        && has_distinct_variables
        && template.as_literal().is_none()
    {
        assert_eq!(rendered, text);
    }
}
