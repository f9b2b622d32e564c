"""Extract if-then rules from a trained MLP, and measure how often they agree with it on held-out data.

A network can be asked about any input, so rules can learn from far more cases than the data hold (Craven and
Shavlik, 1995). Its gradients tell which features are worth a rule. The data are Wisconsin's breast cancer biopsies.
"""

import numpy as np
from common import Scorecard, command_line
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split
from sklearn.tree import DecisionTreeClassifier

import autograd_lite as ag
import nn

options = command_line(__doc__).parse_args()
FEATURES, LEAVES, QUESTIONS = 10, 12, 2000 if options.quick else 20_000
rng = np.random.default_rng(options.seed)

biopsies = load_breast_cancer()
train_x, test_x, train_y, test_y = train_test_split(
    biopsies.data, biopsies.target, test_size=0.3, stratify=biopsies.target, random_state=options.seed
)
mean, spread = train_x.mean(axis=0), train_x.std(axis=0)
model = nn.MLP(30, [16, 2], activation="tanh", rng=rng)


def logits(x):
    return model((x - mean) / spread)


optimizer = nn.Adam(model.parameters(), lr=0.01, weight_decay=0.01)
for _ in range(200):
    optimizer.zero_grad()
    nn.cross_entropy(logits(train_x), train_y).backward()
    optimizer.step()

# 1. Keep the features on which the network's log-odds depend most, for a change of one standard deviation.
inputs = ag.Value(train_x)
np.sum(logits(inputs) @ [-1, 1]).backward()
chosen = np.argsort(-np.abs(inputs.grad).mean(axis=0) * spread)[:FEATURES]

# 2. Ask the network about made-up cases near the real ones, and fit a small tree to its answers.
cases = rng.choice(train_x, QUESTIONS) + rng.multivariate_normal(np.zeros(30), np.cov(train_x.T) / 4, QUESTIONS)
tree = DecisionTreeClassifier(max_leaf_nodes=LEAVES, random_state=0).fit(cases[:, chosen], logits(cases).argmax(axis=1))


# 3. Each path through the tree is a rule.
def rules_under(node, conditions):
    """Pairs of conditions and a class. The conditions map a feature to the ends of its range."""
    left, right = tree.tree_.children_left[node], tree.tree_.children_right[node]
    if left == right:  # a leaf
        return [(conditions, tree.classes_[tree.tree_.value[node].argmax()])]
    feature, threshold = chosen[tree.tree_.feature[node]], float(f"{tree.tree_.threshold[node]:.3g}")
    low, high = conditions.get(feature, (-np.inf, np.inf))
    rules = rules_under(left, conditions | {feature: (low, threshold)})
    rules += rules_under(right, conditions | {feature: (threshold, high)})
    same_class = len({answer for _, answer in rules}) == 1
    return [(conditions, rules[0][1])] if same_class else rules


# The rules are scored just as they are printed, rounded thresholds and all.
answers, by_rules = logits(test_x).argmax(axis=1), np.full(len(test_x), -1)
for conditions, answer in rules_under(0, {}):
    covered, clauses = np.ones(len(test_x), bool), []
    for feature, (low, high) in conditions.items():
        covered &= (low < test_x[:, feature]) & (test_x[:, feature] <= high)
        clause = f"{low:g} < {biopsies.feature_names[feature]} <= {high:g}"
        clauses.append(clause.removeprefix("-inf < ").removesuffix(" <= inf"))
    by_rules[covered] = answer
    agreed = f"the network agrees on {np.sum(answers[covered] == answer)} of {covered.sum()} held-out cases"
    print(f"if {' and '.join(clauses)}\n    then {biopsies.target_names[answer]}   ({agreed})")

direct = DecisionTreeClassifier(max_leaf_nodes=LEAVES, random_state=0).fit(train_x, train_y).predict(test_x)
scorecard = Scorecard()
reference = f"a tree of as many leaves, fitted to the labels: {np.mean(direct == answers):.1%}"
scorecard.add("agreement with the network", np.mean(by_rules == answers), ".1%", reference, at_least=0.9)
reference = f"the network: {np.mean(answers == test_y):.1%}; that tree: {np.mean(direct == test_y):.1%}"
scorecard.add("accuracy of the rules", np.mean(by_rules == test_y), ".1%", reference, at_least=0.88)
scorecard.finish()
