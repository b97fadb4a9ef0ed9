<PhysiCell_settings version="1.14.2">
  <!-- a modeller's own comment -->
  <domain>
    <x_min>-500</x_min><x_max>500</x_max>
    <y_min>-100</y_min><y_max>100</y_max>
    <z_min>-12.5</z_min><z_max>12.5</z_max>
    <dx>25</dx><dy>25</dy><dz>25</dz>
    <use_2D>true</use_2D>
  </domain>
  <overall><max_time units="min">1440</max_time></overall>
  <parallel><omp_num_threads>8</omp_num_threads></parallel>
  <save><folder>results</folder></save>
  <microenvironment_setup>
    <variable name="oxygen" units="mmHg" ID="0"><initial_condition>38</initial_condition></variable>
    <options>
      <initial_condition type="csv" enabled="false"><filename>./config/oxygen.csv</filename></initial_condition>
    </options>
  </microenvironment_setup>
  <cell_definitions>
    <cell_definition name="cancer" ID="0">
      <phenotype>
        <cycle code="5">
          <phase_transition_rates><rate start_index="0" end_index="0">0.0007</rate></phase_transition_rates>
        </cycle>
        <volume><total>3000</total></volume>
      </phenotype>
    </cell_definition>
    <cell_definition name="CD8" ID="4">
      <phenotype>
        <volume><total>480</total></volume>
        <cell_interactions>
          <attack_rates><attack_rate name="cancer">0.02</attack_rate></attack_rates>
        </cell_interactions>
      </phenotype>
      <initial_parameter_distributions enabled="false">
        <distribution type="Uniform"><behavior>Volume</behavior><min>400</min><max>600</max></distribution>
      </initial_parameter_distributions>
    </cell_definition>
    <cell_definition name="tired CD8" ID="5" parent_type="CD8" />
    <cell_definition name="other" ID="7" />
  </cell_definitions>
  <cell_rules>
    <rulesets>
      <ruleset enabled="true"><folder>./config</folder><filename>rules.csv</filename></ruleset>
    </rulesets>
  </cell_rules>
  <user_parameters>
    <random_seed type="int">3</random_seed>
    <number_of_cells type="int">5</number_of_cells>
    <dose type="double">1.5</dose>
  </user_parameters>
</PhysiCell_settings>
