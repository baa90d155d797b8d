//! The running tally of one call: it is as bad as its worst part.

use std::collections::BTreeMap;

use super::arithmetic::ArithmeticInputs;
use super::places::{Access, Zone, tidy};
use super::shell::Word;
use super::{Concern, Context, Disk, Host, Judgement};
use crate::class::Class;
use crate::text::excerpt;

const MAX_CONCERNS: usize = 20;
const MAX_FOLDERS: usize = 16;

pub struct Review<'a> {
    pub settings: &'a Host,
    pub context: &'a Context,
    pub judgement: Judgement,
    pub leads: BTreeMap<String, Vec<String>>,
    /// How many constructs and commands enclose the one being read.
    pub depth: usize,
    pub arithmetic: ArithmeticInputs,
    /// Every folder that the shell may be in by now. A `cd` can fail or be skipped, so none is ever ruled out.
    folders: Vec<String>,
    disk: Disk<'a>,
}

impl<'a> Review<'a> {
    pub fn new(settings: &'a Host, context: &'a Context, disk: Disk<'a>) -> Self {
        let judgement = Judgement { class: Class::A1, concerns: Vec::new(), refusal: None };
        Self {
            settings,
            context,
            judgement,
            leads: BTreeMap::new(),
            depth: 0,
            arithmetic: ArithmeticInputs::default(),
            folders: vec![context.cwd.clone()],
            disk,
        }
    }

    pub fn at_least(&mut self, class: Class) {
        self.judgement.class = self.judgement.class.max(class);
    }

    pub fn ask(&mut self, class: Class, reason: &str) {
        self.note(class, Concern { reason: reason.to_owned(), command: Vec::new(), always: false });
    }

    pub fn ask_always(&mut self, class: Class, reason: String) {
        self.note(class, Concern { reason, command: Vec::new(), always: true });
    }

    /// Asks because of what the program does, which is the one cause that a permission for its words can cover.
    pub fn ask_about(&mut self, words: &[Word], class: Class, what: &str) {
        let command: Vec<_> = words.iter().map(|word| word.text.clone()).collect();
        let reason = format!("`{}` {what}", excerpt(&command.join(" "), 80));
        self.note(class, Concern { reason, command, always: false });
    }

    pub fn refuse(&mut self, reason: String) {
        self.at_least(Class::A5);
        self.judgement.refusal.get_or_insert(reason);
    }

    pub fn enter(&mut self, folder: &Word) {
        let entered: Vec<_> = self.folders.iter().map(|from| join(from, &folder.text)).collect();
        if folder.unknown || folder.pattern || self.folders.len() + entered.len() > MAX_FOLDERS {
            return self.ask(Class::A5, "Sayso cannot tell which folder it works in");
        }
        self.touch(folder, Access::List);
        let new: Vec<_> = entered.into_iter().filter(|folder| !self.folders.contains(folder)).collect();
        self.folders.extend(new);
    }

    pub fn touch(&mut self, word: &Word, access: Access) {
        self.at_least(if access == Access::Write && word.text != "/dev/null" { Class::A2 } else { Class::A1 });
        if word.unknown && access != Access::List {
            let class = if access == Access::Write { Class::A5 } else { Class::A1 };
            self.ask_always(class, format!("Sayso cannot tell which file `{}` is", excerpt(&word.text, 80)));
        }
        let mut written: Vec<_> = self.folders.iter().map(|folder| join(folder, &word.text)).collect();
        written.dedup();
        for written in written {
            let path = tidy(&written);
            let zone = self.context.zone(&path, &self.settings.secret);
            self.visit(&path, zone, access, false);
            let mut seen = vec![zone];
            for real in (self.disk)(&written, word.pattern) {
                let zone = self.context.zone(&real, &self.settings.secret);
                if !seen.contains(&zone) {
                    seen.push(zone);
                    self.visit(&real, zone, access, true);
                    self.leads.entry(written.clone()).or_default().push(real);
                }
            }
        }
        self.leads.values_mut().for_each(|paths| {
            paths.sort_unstable();
            paths.dedup();
        });
    }

    /// A search through a folder reads its `.env` too. That asks only if it looks for a secret, or for every line.
    pub fn search(&mut self, pattern: &str, folder: &str) {
        if crate::secrets::names_a_secret(pattern) || !pattern.contains(char::is_alphabetic) && pattern.len() < 3 {
            self.mention(&Word { pattern: true, ..Word::plain(&format!("{folder}/.env*")) });
        }
    }

    /// For an argument that may or may not be a path: only the places that always matter count.
    pub fn mention(&mut self, word: &Word) {
        let text = word.text.rsplit(['=', '@']).next().unwrap_or_default();
        let text = text.strip_prefix("~/").map_or_else(|| text.to_owned(), |rest| join(&self.context.home, rest));
        let word = Word { text, unknown: false, pattern: word.pattern };
        let concerns = self.keep_refusal(|trial| trial.touch(&word, Access::Read));
        concerns.into_iter().filter(|concern| concern.always).for_each(|concern| self.note(Class::A1, concern));
    }

    /// Runs `judge` on a separate review and adopts only its refusal. Returns the concerns that it raised.
    pub fn keep_refusal(&mut self, judge: impl FnOnce(&mut Review<'a>)) -> Vec<Concern> {
        let empty = Review::new(self.settings, self.context, self.disk);
        let mut trial = Review { folders: self.folders.clone(), depth: self.depth, ..empty };
        judge(&mut trial);
        trial.judgement.refusal.into_iter().for_each(|reason| self.refuse(reason));
        self.leads.extend(trial.leads);
        trial.judgement.concerns
    }

    /// Refuses to delete or move a directory in the project that contains the hook's settings or Sayso's files.
    pub fn refuse_protected_directory(&mut self, word: &Word) {
        for directory in self.folders.clone() {
            let path = tidy(&join(&directory, &word.text));
            let is_protected = self.context.contains_hook_settings(&path) || self.context.holds_own(&path);
            if is_protected && path != self.context.project && self.context.zone(&path, &[]) == Zone::Project {
                let shown = excerpt(&path, 200);
                self.refuse(format!("{shown} contains Sayso's files or its hook's settings, so it is off limits"));
            }
        }
    }

    /// Whether every directory that the shell may be in is inside the project.
    pub fn is_in_project_directory(&self) -> bool {
        self.folders.iter().all(|directory| self.context.zone(&tidy(directory), &[]) == Zone::Project)
    }

    fn visit(&mut self, path: &str, zone: Zone, access: Access, indirectly: bool) {
        let (shown, class) = (excerpt(path, 200), if access == Access::Write { Class::A5 } else { Class::A1 });
        let (reason, always) = match (zone, access) {
            (Zone::Own, _) => return self.refuse(format!("{shown} is Sayso's own, and off limits")),
            (Zone::HookSettings, Access::Write) => {
                return self.refuse(format!("{shown} decides whether Sayso is asked, so it is off limits"));
            }
            (Zone::Network, _) => return self.ask(Class::A3, "it opens a network connection"),
            (_, Access::List) => return,
            (Zone::Project | Zone::Scratch, Access::Write)
                if path != self.context.project && self.context.contains_hook_settings(path) =>
            {
                (format!("{shown} contains the settings that run Sayso's hook"), true)
            }
            (Zone::Secret, _) => (format!("{shown} may hold secrets"), true),
            (Zone::HookSettings, _) if !path.starts_with(&self.context.project) => {
                (format!("{shown} may hold secrets"), true)
            }
            (Zone::Above, _) => (format!("{shown} holds all of the home folder"), true),
            (Zone::SelfRunning, Access::Write) => {
                (format!("what is written to {shown} can run later, unchecked"), true)
            }
            (Zone::Public | Zone::Elsewhere, Access::Write) => {
                (format!("it changes {shown}, outside the project"), indirectly)
            }
            (Zone::Elsewhere, _) => (format!("it reads {shown}, outside the project"), indirectly),
            _ if path != self.context.project && self.context.holds_own(path) => {
                (format!("{shown} holds Sayso's own files"), true)
            }
            _ => return,
        };
        self.note(class, Concern { reason, command: Vec::new(), always });
    }

    fn note(&mut self, class: Class, mut concern: Concern) {
        self.at_least(class);
        let concerns = &mut self.judgement.concerns;
        if concerns.len() >= MAX_CONCERNS {
            concern = Concern { reason: "there is more".to_owned(), command: Vec::new(), always: true };
        }
        if !concerns.contains(&concern) {
            concerns.push(concern);
        }
    }
}

fn join(folder: &str, path: &str) -> String {
    if path.starts_with('/') { path.to_owned() } else { format!("{}/{path}", folder.trim_end_matches('/')) }
}
